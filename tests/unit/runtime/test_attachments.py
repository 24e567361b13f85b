import pickle

from samedevice.runtime import attachments
from samedevice.runtime.attachments import Attachment

STAYING = Attachment("test_staying")
TRAVELLING = Attachment("test_travelling", travels=True)


class FrozenError(Exception):
    def __setattr__(self, name, value):
        raise TypeError("it is frozen")


def test_it_runs_none_of_the_holders_code_and_survives_pickling():
    error = FrozenError()
    TRAVELLING.put(error, 1)
    assert TRAVELLING.of(error) == 1
    plain = ValueError()
    TRAVELLING.put(plain, 2)
    assert TRAVELLING.of(pickle.loads(pickle.dumps(plain))) == 2


def test_taking_removes_it():
    error = ValueError()
    STAYING.put(error, 1)
    assert [STAYING.take(error), STAYING.take(error), STAYING.of(error)] == [1, None, None]


def test_an_object_without_attributes_has_none():
    assert STAYING.of(3) is None


def test_only_what_travels_is_offered_for_pickling():
    error = ValueError()
    error.own = 0
    STAYING.put(error, 1)
    TRAVELLING.put(error, 2)
    assert list(attachments.travelling(error).values()) == [2]
