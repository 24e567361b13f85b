import pytest

from samedevice.config.settings import Settings
from samedevice.model.cards import PYTORCH_DEFAULT, TENSORFLOW_DEFAULT, uuid_of, visible_gpus


@pytest.mark.parametrize(
    ("variable", "visible"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("2,0", [2, 0]),
        (" 1 , 2", [1, 2]),
        ("1,3,0", [1]),  # the list ends at a GPU that is not there
        ("0,-1,1", [0]),
        ("0,,1", [0]),
        ("1gpu,2", [1, 2]),  # CUDA reads a number as far as its digits go
        ("0,1,0", []),
        (f"GPU-{uuid_of(2)},0", [2, 0]),
        ("GPU-5a3e", []),  # every GPU's UUID starts so
        (f"GPU-{uuid_of(1)},1", []),
    ],
)
def test_visible_gpus(variable, visible):
    assert visible_gpus(3, variable) == visible


def test_part_of_a_uuid_is_enough_for_one_gpu():
    assert visible_gpus(1, f"GPU-{uuid_of(0)[:4]}") == [0]


@pytest.mark.parametrize(
    ("default", "capability", "gibibytes"), [(PYTORCH_DEFAULT, (9, 0), 80), (TENSORFLOW_DEFAULT, (8, 0), 16)]
)
def test_the_default_cards_are_the_released_ones(default, capability, gibibytes):
    card = Settings().card_or(default)
    assert (card.name, card.capability, card.memory) == (
        "samedevice virtual GPU",
        capability,
        gibibytes * 2**30,
    )


def test_the_memory_setting_changes_only_the_memory():
    assert Settings(memory=1000).card_or(PYTORCH_DEFAULT) == PYTORCH_DEFAULT._replace(memory=1000)
