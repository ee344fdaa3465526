"""Forked, spawned and torchrun workers can call the ops."""

import pickle
import sys

import pytest

import opreg_atb
import opreg_catlass
from support.processes import run, run_python

SCRIPT = """
import multiprocessing, sys
import torch, opreg_atb, opreg_catlass

def work(matmul, write_cache):
    cache = torch.zeros(1, 2, 1, 2)
    key = matmul(torch.ones(1, 3), torch.ones(3, 2), torch.float32)
    write_cache(key[None], cache, torch.tensor([1], dtype=torch.int32))
    return cache.flatten().tolist()

if __name__ == "__main__":
    functions = opreg_catlass.basic_matmul, opreg_atb._npu_reshape_and_cache_siso
    if sys.argv[1] == "torchrun":
        torch.distributed.init_process_group("gloo")
        total = torch.tensor(work(*functions))
        torch.distributed.all_reduce(total)
        if torch.distributed.get_rank() == 0:
            print(total.tolist())
        torch.distributed.destroy_process_group()
    else:
        for _ in ("before the parent's first call", "after it"):
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                print(pool.apply(work, functions))
            work(*functions)
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "worker.py").write_text(SCRIPT)
    return tmp_path / "worker.py"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(script, method):
    assert run([sys.executable, script, method]).stdout.splitlines() == ["[0.0, 0.0, 3.0, 3.0]"] * 2


def test_a_fork_while_another_thread_holds_the_registry():
    code = """
        import os, signal, threading, torch, opreg

        def churn():
            while True:
                with opreg.prefer("portable"):
                    pass

        threading.Thread(target=churn, daemon=True).start()
        for _ in range(4):
            if os.fork() == 0:
                signal.alarm(30)
                os._exit(opreg.explain("catlass::matrix_inverse").provider != "portable")
            assert os.wait()[1] == 0
        os._exit(0)
    """
    run_python(code)


def test_torchrun_with_two_ranks(script):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=1"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    result = run([*launcher, *rendezvous, script, "torchrun"], env=loopback)
    assert result.stdout.splitlines() == ["[0.0, 0.0, 6.0, 6.0]"]


@pytest.mark.parametrize(("package", "count"), [(opreg_atb, 29), (opreg_catlass, 78)])
def test_every_function_pickles(package, count):
    functions = [getattr(package, name) for name in package.__all__ if callable(getattr(package, name))]
    assert len(functions) >= count
    assert pickle.loads(pickle.dumps(functions)) == functions
