def test_lines_that_never_met_a_gpu_tensor(project):
    program = """
        import multiprocessing, threading
        import torch

        def step(x):
            return x * 2                            # gpu
        def in_thread():
            torch.ones(2, device="cuda")            # gpu
        def in_worker():
            torch.ones(2)                           # cpu
        def never_called():
            torch.ones(2)

        for worker in (multiprocessing.get_context("fork").Process(target=in_worker),
                       threading.Thread(target=in_thread)):
            worker.start()
            worker.join()
        x = torch.ones(2)                           # cpu
        size = len([1, 2])
        step(x)
        y = x.cuda()                                # gpu
        step(y)
        step(x)
        both = torch.cat([y, y]).cpu()              # gpu
        torch.nn.functional.layer_norm(x, [2])      # cpu
        import torch.distributions.kl, torch._dynamo
    """
    outcome = project.run(program, "--coverage")
    outcome.assert_clean()
    main = project.folder / "main.py"
    lines = list(enumerate(main.read_text().splitlines(), 1))
    for kind, label in (("cpu_only_lines", "# cpu"), ("gpu_lines", "# gpu")):
        assert outcome.report["coverage"][kind] == {str(main): [n for n, line in lines if label in line]}
    assert "these never did" in outcome.stderr
