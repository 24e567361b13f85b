"""The patch registry lists exactly what the engine changes in TensorFlow and Keras."""

import pytest
from support import patch_audit
from support.requirements import needs

pytestmark = needs("tensorflow")

PACKAGES = ["tensorflow", "keras"]


@pytest.fixture(scope="module")
def audit(module_project):
    """The action checks on its way that importing our modules has patched nothing."""
    action = f"""
        import {", ".join(patch_audit.our_modules("samedevice.tensorflow"))}
        from samedevice.runtime import patches

        assert patches.made() == []
        samedevice.enable()
    """
    return patch_audit.run(module_project, PACKAGES, "import keras, tensorflow", action)


def test_nothing_changes_that_is_not_listed(audit):
    assert audit.unlisted == []


def test_every_target_exists_and_was_changed(audit):
    ours = [patch for patch in audit.listed if patch.target.startswith(tuple(PACKAGES))]
    assert {patch.action for patch in ours} == {"WRAPPED", "NATIVE"}
    assert [target for target in audit.ineffective if target.startswith(tuple(PACKAGES))] == []
    assert {"compile", "TFE_NewContext", "__reduce__"} <= {name.rpartition(".")[2] for name in audit.changed}


def test_native_changes_are_listed(audit):
    assert {"tensorflow::GlobalKernelRegistry", "$TF_XLA_FLAGS"} <= set(audit.targets("NATIVE"))
