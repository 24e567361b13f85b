"""Naming a card, and describing one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samedevice.config import card_choice, pyproject
from samedevice.config.settings import Settings
from samedevice.errors import SetupError
from samedevice.model import catalogue


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("tesla t4", "T4"),
        ("T4 16GB", "T4"),
        ("A100", "A100-40GB"),
        ("a100_80", "A100-80GB"),
        ("NVIDIA A100 80 GiB", "A100-80GB"),
        ("4090", "RTX-4090"),
        ("GeForce RTX5090", "RTX-5090"),
        ("H100 80GB", "H100"),
        ("Apple MPS", "mps"),
        ("mac", "mps"),
    ],
)
def test_a_name_is_forgiving(name, label):
    assert card_choice.named(name, None).label == label


@given(
    st.sampled_from(catalogue.BUILT_IN), st.sampled_from([str.upper, str.lower, " {} ".format]), st.booleans()
)
def test_every_card_is_found_by_its_label_and_by_what_it_reports(card, respell, by_label):
    assert card_choice.named(respell(card.label if by_label else card.name), None) == card


@pytest.mark.parametrize(
    ("name", "nearest"), [("A10", "A10G"), ("V100-32GB", "V100"), ("RTX 4080", "RTX-4090")]
)
def test_another_card_is_never_taken_for_a_known_one(name, nearest):
    with pytest.raises(SetupError, match=f"did you mean .*`{nearest}`"):
        card_choice.named(name, None)


@given(st.text(max_size=30))
def test_any_name_gives_a_card_or_says_why_not(name):
    try:
        assert card_choice.named(name, None) in (None, *catalogue.BUILT_IN)
    except SetupError as error:
        assert "samedevice cards" in str(error)


def settings_from(folder, text):
    (folder / "pyproject.toml").write_text(text)
    return Settings().overridden(pyproject.find(folder).values)


def test_a_described_card_takes_the_rest_from_its_generation(tmp_path):
    text = """
        [tool.samedevice]
        card = "a 40"
        cards.A40 = {capability = 8.6, memory = "44GiB", multiprocessors = 84}
    """
    card = settings_from(tmp_path, text).chosen_card
    assert (card.name, card.capability, card.memory, card.multiprocessors) == ("A40", (8, 6), 44 * 2**30, 84)
    assert card.threads_per_multiprocessor == 1536


def test_a_described_card_may_be_a_mac_or_replace_a_known_one(tmp_path):
    text = (
        '[tool.samedevice.cards]\nair = {like = "mps", memory = "8GiB"}\nT4 = {like = "T4", memory = "1GiB"}'
    )
    air, t4 = settings_from(tmp_path, text).overridden({"card": ["air", "Tesla T4"]}).for_each_card()
    assert not air.has_cuda and air.chosen_card.memory == 8 * 2**30
    assert t4.has_cuda and t4.chosen_card.memory == 2**30


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('card = "T5"', "2: `card`: unknown card `T5`; did you mean `T4`"),
        ("card = []", "expected a name"),
        ("cards = 3", "expected a table for each card"),
        ('cards.x = {memory = "1GiB"}', "needs `like`, or else both"),
        ('cards.x = {like = "T4", memroy = "1GiB"}', "did you mean `memory`"),
        ('cards.x = {like = "T4", capability = "sm_75"}', "expected a compute capability"),
        ('cards.x = {like = "T4", multiprocessors = 0}', "expected a number of multiprocessors"),
        ('cards.x = {like = "T4", architectures = ["7.5"]}', "expected a list such as"),
        ('cards.x = {like = "mps", capability = "7.5"}', "only NVIDIA's cards"),
        ('cards."a,b" = {like = "T4"}', "a card's label"),
    ],
)
def test_a_wrong_description_names_its_cause(tmp_path, line, cause):
    with pytest.raises(SetupError) as raised:
        settings_from(tmp_path, f"[tool.samedevice]\n{line}")
    assert cause in str(raised.value)


def test_a_flag_overrides_a_setting_that_it_cannot_be_combined_with():
    assert Settings(card=["T4"]).overridden({"gpus": "real"}).card is None
    assert not Settings(real=True).overridden({"card": ["T4"]}).real
