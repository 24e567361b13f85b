"""Turning off experiment trackers and pushes to model hubs. No file system can hold those back."""

import concurrent.futures
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from samedevice.runtime import patches
from samedevice.runtime.import_hooks import after_import
from samedevice.runtime.membership import membership

_REASON = "a quick run's numbers and weights are placeholders, and must not be published"

# Each tracker's own switch.
_SWITCHES = {
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
    "WANDB_MODE": "disabled",
}

# The methods of Hugging Face's `HfApi` that change a repository. Every `push_to_hub` ends in these.
_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_files", "delete_folder")
_OTHER_CHANGES = (
    *("upload_large_folder", "preupload_lfs_files", "super_squash_history", "update_repo_settings"),
    *("create_branch", "delete_branch", "create_tag", "delete_tag", "delete_repo", "move_repo"),
    *("create_pull_request", "create_bucket", "batch_bucket_files", "sync_bucket", "copy_files"),
)


def install() -> None:
    os.environ.update(_SWITCHES)
    after_import("wandb", _disable_wandb)
    after_import("mlflow", _keep_mlflow_local)
    after_import("huggingface_hub.hf_api", _keep_from_hub)
    after_import("huggingface_hub.repocard", _keep_cards_from_hub)


def _disable_wandb(wandb: ModuleType) -> None:
    """The program's own `mode="online"` would override the switch."""
    if not hasattr(wandb, "init"):  # the folder of old runs, where the package is missing
        return
    init = wandb.init

    @patches.wrapping(wandb, "init", _REASON)
    def init_disabled(*args: Any, **kwargs: Any) -> Any:
        return init(*args, **kwargs | {"mode": "disabled"})

    patches.replace(wandb, "login", lambda *_args, **_kwargs: True, _REASON)


def _keep_mlflow_local(_mlflow: ModuleType) -> None:
    """MLflow has no switch. Whatever store the program names, it gets a folder that goes with the run."""
    store = (membership.folder / "mlflow").as_uri()

    def redirect(registry: type) -> None:
        get_store = registry.get_store  # type: ignore[attr-defined]

        @patches.wrapping(registry, "get_store", _REASON)
        def get_local_store(self: Any, *_args: Any, **_kwargs: Any) -> Any:
            return get_store(self, store)

    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    after_import(
        "mlflow.tracking._tracking_service.registry", lambda module: redirect(module.TrackingStoreRegistry)
    )
    after_import(
        "mlflow.tracking._model_registry.registry", lambda module: redirect(module.ModelRegistryStoreRegistry)
    )


def _keep_from_hub(hf_api: ModuleType) -> None:
    def create_repo(self: Any, repo_id: str, **_options: Any) -> Any:
        return hf_api.RepoUrl(f"{self.endpoint}/{_with_owner(repo_id)}", endpoint=self.endpoint)

    def commit(self: Any, *_args: Any, **_options: Any) -> Any:
        url = f"{hf_api.constants.ENDPOINT}/nobody/nothing/commit/0"
        return hf_api.CommitInfo(commit_url=url, commit_message="", commit_description="", oid="0")

    stand_ins: dict[str, Callable[..., Any]] = {"create_repo": create_repo}
    stand_ins |= dict.fromkeys(_COMMITS, commit) | dict.fromkeys(
        _OTHER_CHANGES, lambda *_args, **_options: None
    )
    for name, stand_in in stand_ins.items():
        patches.replace_if_present(hf_api.HfApi, name, _also_as_future(stand_in), _REASON)
        if hasattr(hf_api.HfApi, name):  # the module's own functions are methods that are bound already
            patches.replace_if_present(hf_api, name, getattr(hf_api.api, name), _REASON)


def _keep_cards_from_hub(repocard: ModuleType) -> None:
    """Before it is pushed, a model's card is sent to the hub to be validated."""
    patches.replace_if_present(repocard.RepoCard, "validate", lambda *_args, **_options: None, _REASON)


def _with_owner(repo_id: str) -> str:
    return repo_id if "/" in repo_id else f"nobody/{repo_id}"


def _also_as_future(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, run_as_future: bool = False, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        future: concurrent.futures.Future[Any] = concurrent.futures.Future()
        future.set_result(result)
        return future if run_as_future else result

    return method
