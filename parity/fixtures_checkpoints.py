"""Writes the Python-made files that the C++ tests open: fixtures_checkpoints.py tests/fixtures/python

PyTorch puts a random id in each archive, so two runs give equal values in different bytes.
"""

import argparse
import collections
import pathlib
import sys
import zipfile
from typing import Any

import checkpoint_model
import lightning
import numpy
import safetensors.torch
import torch
from lightning.fabric.utilities.data import AttributeDict
from lightning.pytorch.callbacks import ModelCheckpoint

SAFETENSORS_DTYPES = [
    *("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"),
    *("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8", "bool"),
]


class Printer:
    """Unpickling one of these in Python would call print."""

    def __reduce__(self) -> Any:
        return print, ("this must not run",)


def typed_tensors(names: list[str]) -> dict[str, torch.Tensor]:
    return {name: torch.arange(6.0).view(2, 3).to(getattr(torch, name)) for name in names}


def zoo() -> dict[str, Any]:
    base = torch.arange(24.0).view(4, 6)
    tagged: Any = torch.ones(2)
    tagged.note = "an attribute"
    parent = argparse.Namespace(name="parent")
    parent.child = argparse.Namespace(parent=parent)
    return {
        "plain": [None, True, -1, 300, 2**40, -(2**63), 0.1, "é€", (1, 2, 3, 4), (), {7: "seven"}],
        "base": base,
        "transposed": base.t(),
        "window": base[1:3, ::2],
        "expanded": torch.tensor([7.0]).expand(3, 2),
        "scalar": torch.tensor(3),
        "empty": torch.zeros(0, 3),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "tagged": tagged,
        "sparse": torch.eye(2).to_sparse(),
        "odd_keys": {(1, 2): "tuple", 0.1: "float", None: "none", b"raw": "bytes"},
        "set": {5},
        "bytes": b"\x00\xff\x80a",
        "huge_int": 2**64,
        "counter": collections.Counter([3, 3, 5]),
        "default": collections.defaultdict(list, a=[1]),
        "size": torch.Size([2, 3]),
        "dtype": torch.float16,
        "path": pathlib.PurePosixPath("data"),
        "numpy": [numpy.float32(0.5), numpy.float64(0.1), numpy.int64(-4), numpy.bool_(True)],
        "array": numpy.asfortranarray(numpy.arange(6.0).reshape(2, 3)),
        "attributes": AttributeDict(a=1),
        "cycle": parent,
        "code": Printer(),
        "hyper_parameters": argparse.Namespace(lr=0.5, layers=[1, 2]),
    }


def write_formats(out: pathlib.Path) -> None:
    torch.save(zoo(), out / "zoo.pt")
    torch.save(zoo(), out / "zoo_protocol4.pt", pickle_protocol=4)
    torch.save(zoo(), out / "zoo_legacy.pt", _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(zoo(), out / "zoo_no_checksums.pt")
    torch.serialization.set_crc32_options(True)
    with zipfile.ZipFile(out / "zoo.pt") as old, zipfile.ZipFile(out / "zoo_deflated.pt", "w") as new:
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name), zipfile.ZIP_DEFLATED)
    torch.save(typed_tensors([*SAFETENSORS_DTYPES, "complex128"]), out / "dtypes.pt")
    safetensors.torch.save_file(typed_tensors(SAFETENSORS_DTYPES), out / "dtypes.safetensors")


def write_weights(out: pathlib.Path) -> None:
    line = torch.nn.Linear(3, 2)
    line.load_state_dict({"weight": torch.arange(6.0).view(2, 3), "bias": torch.tensor([6.0, 7.0])})
    torch.save(line.state_dict(), out / "line.pt")
    torch.save(line, out / "line_whole_model.pt")
    torch.jit.save(torch.jit.trace(line, torch.ones(1, 3)), out / "traced.pt")
    # Its debugging records name files of the machine that made it.
    with zipfile.ZipFile(out / "traced.pt") as old, zipfile.ZipFile(out / "line_script.pt", "w") as new:
        for name in old.namelist():
            if not name.endswith(".debug_pkl"):
                new.writestr(zipfile.ZipInfo(name), old.read(name))
    (out / "traced.pt").unlink()

    # A file from a GPU differs only in its storages' tags.
    torch.serialization.register_package(0, lambda storage: "cuda:3", lambda storage, tag: None)
    wrapped = {f"module._orig_mod.{name}": value.half() for name, value in line.state_dict().items()}
    torch.save({"args": argparse.Namespace(lr=0.1), "epoch": 3, "model": wrapped}, out / "line_ddp_gpu.pth")


class Pathless(ModelCheckpoint):
    """Saves when Lightning's own does, and keeps this machine's paths out of the file."""

    def state_dict(self) -> dict[str, Any]:
        return {"best_model_score": self.best_model_score, "best_model_path": ""}


def write_lightning(out: pathlib.Path) -> None:
    moments: dict[str, dict[str, Any]] = {
        "epoch_end": {"save_on_train_epoch_end": True},
        "validation_end": {"save_on_train_epoch_end": False, "every_n_epochs": 2},
        "last_batch": {"every_n_train_steps": 8},
        "mid_epoch": {"every_n_train_steps": 6},
    }
    data = checkpoint_model.loader()
    for name, options in moments.items():
        saver = Pathless(out, f"lightning_{name}", enable_version_counter=False, **options)
        trainer = checkpoint_model.trainer(2, [saver])
        trainer.fit(checkpoint_model.Exchanged(), data, data)
    trainer.save_checkpoint(out / "lightning_after_fit.ckpt")
    unbroken = checkpoint_model.Exchanged()
    checkpoint_model.trainer().fit(unbroken, data, data)
    torch.save(unbroken.state_dict(), out / "lightning_final_weights.pt")


class Reordered(lightning.LightningModule):
    """Its twin in checkpoint_formats_test.cpp registers the same layers in the opposite order."""

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.first = torch.nn.Linear(3, 3)
        self.norm = torch.nn.BatchNorm1d(3)
        self.frozen = torch.nn.Linear(3, 3).requires_grad_(False)
        self.second = torch.nn.Linear(3, 3)
        self.echo = torch.nn.Linear(3, 3)
        self.echo.weight = self.first.weight
        self.critic_in = torch.nn.Linear(3, 3)
        self.critic_out = torch.nn.Linear(3, 3)

    def training_step(self, batch: list[torch.Tensor], batch_idx: int) -> None:
        x = batch[0]
        for layer in self.children():
            x = layer(x).tanh()
        self.manual_backward(x.square().sum())
        optimizers: Any = self.optimizers()
        for optimizer in optimizers:
            optimizer.step()

    def configure_optimizers(self) -> Any:
        groups: dict[str, list[torch.Tensor]] = {"weight": [], "bias": [], "critic": []}
        for name, parameter in self.named_parameters():
            groups["critic" if name.startswith("critic") else name.split(".")[1]].append(parameter)
        main = torch.optim.Adam([{"params": groups["weight"]}, {"params": groups["bias"]}])
        return [main, torch.optim.Adam(groups["critic"])]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["moments"] = {
            name: optimizer.state[parameter]["exp_avg"]
            for name, parameter in self.named_parameters(remove_duplicate=False)
            for optimizer in self.trainer.optimizers
            if parameter in optimizer.state
        }


def write_reordered(out: pathlib.Path) -> None:
    torch.manual_seed(0)
    trainer = checkpoint_model.trainer(1)
    trainer.fit(Reordered(), checkpoint_model.loader())
    trainer.save_checkpoint(out / "lightning_reordered.ckpt")


def main(out: pathlib.Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    write_lightning(out)
    write_reordered(out)
    write_formats(out)
    write_weights(out)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
