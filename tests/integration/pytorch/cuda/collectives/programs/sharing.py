import gc
import os
from pathlib import Path

import torch
from checking import gpu, refused, run_checks, same
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader

spawn = torch.multiprocessing.get_context("spawn")


def serve(argument, requests, replies):
    argument += 1
    while request := requests.get():
        replies.put(request[0](*request[1:]))
        del request


def ask(*request):
    requests.put(request)
    return replies.get(timeout=300)


def keep(tensor):
    global kept
    kept = tensor
    return str(tensor.device), tensor.stride()


def read_and_double():
    values = kept.tolist()
    kept.mul_(2)
    return values


def forward():
    refused(RuntimeError, "received from another process", reduce_tensor, kept)
    return kept.clone()


def step(model):
    model(gpu([[1, 1]])).sum().backward()
    with torch.no_grad():
        model.weight -= model.weight.grad


def shared_files():
    gc.collect()
    return len(list(Path(os.environ["SAMEDEVICE_SESSION"]).glob("*.tensor")))


def check_arguments():
    ask(int)
    same(argument, [1, 1])


def check_writes_are_seen_on_both_sides():
    whole = gpu([[1, 2], [3, 4]])
    allocated = torch.cuda.memory_allocated()
    assert ask(keep, whole[:, 1]) == ("cuda:0", (2,))
    assert torch.cuda.memory_allocated() == allocated
    whole += 10
    assert ask(read_and_double) == [12, 14]
    same(whole, [[11, 24], [13, 28]])
    same(ask(forward), [24, 28])


def check_a_write_straight_after_put_is_kept():
    for _ in range(10):
        tensor = torch.zeros(500_000, device="cuda")
        requests.put((len, tensor))
        for _ in range(5):
            tensor += 1
        replies.get(timeout=300)
        assert tensor.min() == 5


def check_other_kinds_of_tensor():
    assert ask(keep, torch.ones(2, device="cuda:1"))[0] == "cuda:1"
    same(ask(torch.clone, gpu([])), [])
    same(ask(torch.clone, gpu([1.5], torch.bfloat16)), [1.5])
    same(ask(torch.Tensor.to_dense, gpu([0, 3]).to_sparse()), [0, 3])
    grown = gpu([1])
    ask(keep, grown)
    ask(keep, grown.resize_(1000).fill_(2))
    ask(read_and_double)
    same(grown, [4] * 1000)


def check_hogwild():
    model = torch.nn.Linear(2, 1, bias=False).cuda().share_memory()
    torch.nn.init.zeros_(model.weight)
    ask(step, model)
    same(model.weight, [[-1, -1]])


def check_files_last_only_as_long_as_their_tensors():
    before = shared_files()
    for _ in range(5):
        same(ask(torch.neg, gpu([1])), [-1])
    ask(int)
    assert shared_files() <= before or torch.__version__ < "2.4"  # which never finalizes a storage


def check_loader_workers():
    loader = DataLoader(range(6), 3, num_workers=1, collate_fn=gpu, multiprocessing_context=spawn)
    same(torch.cat(list(loader)), list(range(6)))


if __name__ == "__main__":
    argument, requests, replies = gpu([0, 0]), spawn.Queue(), spawn.Queue()
    worker = spawn.Process(target=serve, args=(argument, requests, replies), daemon=True)
    worker.start()
    run_checks(globals())
    requests.put(None)
    worker.join()
    assert worker.exitcode == 0
