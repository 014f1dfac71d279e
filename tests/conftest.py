import torch


def pytest_addoption(parser):
    parser.addoption(
        "--faults", type=int, help="how many faults the fault suite injects; by default one of each"
    )
    parser.addoption("--fault-seed", type=int, default=1)
    parser.addoption("--long", action="store_true", help="also run the tests that take minutes")


def pytest_configure():
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
