"""A quick run publishes nothing. Each service is played by a server of the test's own, on loopback."""

import http.server
import threading

import pytest
from support.requirements import needs

PROGRAMS = {
    "huggingface_hub": """
        import huggingface_hub as hub
        repository = hub.create_repo("model", token="none").repo_id
        hub.upload_file(path_or_fileobj=b"weights", path_in_repo="model.pt", repo_id=repository)
        hub.HfApi().upload_folder(folder_path=".", repo_id=repository, run_as_future=True).result()
        hub.ModelCard("A model.").push_to_hub(repository)
    """,
    "wandb": """
        import wandb
        wandb.login(key="0" * 40)
        with wandb.init(project="job", mode="online") as run:
            run.log({"loss": 0.5})
    """,
    "mlflow": """
        import mlflow, os
        mlflow.set_tracking_uri(os.environ["SERVER"])
        mlflow.set_experiment("job")
        with mlflow.start_run():
            mlflow.log_metric("loss", 0.5)
            mlflow.log_text("weights", "model.txt")
    """,
}


@pytest.fixture
def server():
    class Recorder(http.server.BaseHTTPRequestHandler):
        def record(self):
            server.requests.append(f"{self.command} {self.path}")
            self.send_error(400)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = record

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("package", [pytest.param(name, marks=needs(name)) for name in PROGRAMS])
def test_nothing_is_sent(project, server, package):
    address = f"http://127.0.0.1:{server.server_port}"
    environment = dict.fromkeys(["SERVER", "HF_ENDPOINT", "WANDB_BASE_URL"], address)
    environment |= {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
    project.run(PROGRAMS[package], "--quick", env=environment).assert_clean()
    assert server.requests == []
