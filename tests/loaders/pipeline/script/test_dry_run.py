"""A script does no harm beside a running job, and one that gives no data says where it was."""

from pathlib import Path

import pytest

import batchlens
from batchlens.loaders.pipeline.script import parse_script
from tests.support.data import write_code

pytestmark = pytest.mark.slow
ROWS = "[{'input_ids': torch.tensor([n, 5, 6])} for n in range(10)]"


def test_a_script_for_eight_gpus(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")  # As in the shell of the job's container.
    write_code(
        f"""
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        os.environ["WANDB_MODE"] = "online"
        import batchlens, torch
        import torch.distributed as dist
        from torch.utils.data import DataLoader, DistributedSampler, SubsetRandomSampler

        class Job:
            def __init__(self, rows):
                train = DataLoader(rows, 2, sampler=SubsetRandomSampler([9, 3, 4]))
                test = DataLoader(rows[:2], sampler=DistributedSampler(rows[:2]), num_workers=2)
                self.loaders = {{"train": batchlens.tap(train, "run"), "test": test}}

        def main(rank):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
            assert os.environ["WANDB_MODE"] == "disabled"
            assert not torch.cuda.is_available() and os.environ["WORLD_SIZE"] == "1"
            dist.init_process_group("nccl", init_method="file:///nowhere", rank=rank, world_size=8)
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            model = torch.nn.Sequential(*(torch.nn.Embedding(50_000, 8192) for _ in range(2)))
            model = torch.nn.parallel.DistributedDataParallel(model.to(rank), device_ids=[rank])
            assert model.module[1].weight.is_meta
            torch.zeros(2, device=f"cuda:{{rank}}").to(torch.device("cuda")).cuda().pin_memory()
            dist.barrier(device_ids=[rank])
            torch.save({{"model": model.state_dict()}}, "last.pt")
            torch.save(torch.ones(2), "cached.pt")
            loaders = Job({ROWS}).loaders
            try:
                for batch in loaders["train"]:
                    open("stepped", "w").close()
            finally:
                open("unwound", "w").close()

        torch.multiprocessing.spawn(main, nprocs=8)
        """,
        "train.py",
    )
    Path("last.pt").write_text("the running job's")
    data = batchlens.open(parse_script("torchrun --nproc-per-node 8 train.py"))
    assert sorted(data.splits) == ["test", "train"]
    assert [sample["input_ids"][0] for sample in data] == [3, 4, 9]
    data._dataset.process.close()
    assert sorted(map(str, Path().iterdir())) == ["cached.pt", "last.pt", "train.py"]
    assert Path("last.pt").read_text() == "the running job's"


STEP = """
    import torch
    weight = torch.nn.Parameter(torch.ones(1))
    weight.sum().backward()
    open("stepped", "w").close()
"""


def test_a_loop_without_a_loader(cli):
    write_code(STEP, "train.py")
    result = cli("show", "--script", "train.py")
    assert result.status == 2
    assert "without a trainer or a DataLoader" in result.err and "train.py:4" in result.err
    assert not Path("stepped").exists()


@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run([sys.executable, 'inner.py'])",
        "os.fork() and os.wait() or runpy.run_path('inner.py')",
    ],
)
def test_training_in_a_subprocess(cli, start):
    write_code(STEP, "inner.py")
    write_code(f"import os, runpy, subprocess, sys\n{start}\nopen('after', 'w')", "train.py")
    result = cli("show", "--script", "train.py")
    assert "trains in another process" in result.err and "inner.py" in result.err
    assert not Path("stepped").exists() and not Path("after").exists()


def test_weights_too_large_to_load(cli):
    write_code(
        """
        import torch
        model = torch.nn.Linear(50_000, 50_000)
        model(torch.ones(50_000))
        """,
        "train.py",
    )
    result = cli("show", "--script", "train.py")
    assert (
        "10 GB" in result.err and "train.py:4" in result.err and "BATCHLENS_DRY_RUN" in result.err
    )


def test_a_reload_runs_the_script_anew():
    write_code(f"import torch\nfor batch in torch.utils.data.DataLoader({ROWS}): pass", "train.py")
    process = batchlens.open(parse_script("train.py"))._dataset.process
    write_code(Path("train.py").read_text().replace("range(10)", "range(3)"), "train.py")
    assert process.code_was_saved()
    process.configure(process._setup)
    assert process.opened()["splits"]["train"]["length"] == 3
