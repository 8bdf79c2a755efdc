"""Scripts that know nothing of shmloader, on trainers that start ranks or rebuild loaders."""

import subprocess
import sys
import textwrap

import pytest

from tests.support import script_environment


def shmloader_run(folder, source):
    (folder / "train.py").write_text(textwrap.dedent(source))
    done = subprocess.run(
        [sys.executable, "-m", "shmloader", "run", "train.py"],
        cwd=folder,
        env=script_environment(GLOO_SOCKET_IFNAME="lo"),
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.long
def test_lightnings_ranks_are_reached_and_its_checkpoints_need_no_shmloader(tmp_path):
    pytest.importorskip("pytorch_lightning")
    source = """
        import os, pytorch_lightning as pl, torch

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)
            def train_dataloader(self):
                return torch.utils.data.DataLoader(torch.ones(8, 2), 2, num_workers=1)
            def training_step(self, batch):
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)
            def on_save_checkpoint(self, checkpoint):
                assert "shmloader" not in repr(checkpoint["loops"]).lower()

        quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
        trainer = pl.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
        trainer.fit(Model())
        stats = trainer.train_dataloader.stats()
        os.write(1, f"{trainer.global_rank} {stats['batches']} {stats['bytes'] > 0}\\n".encode())
    """
    assert sorted(shmloader_run(tmp_path, source)) == ["0 2 True", "1 2 True"]


def test_accelerate_is_reached_when_it_is_the_one_to_import_torch(tmp_path):
    pytest.importorskip("accelerate")
    source = """
        from accelerate import Accelerator
        from torch.utils.data import DataLoader

        loader = Accelerator(cpu=True).prepare(DataLoader(range(8), 2, num_workers=1))
        print(len(list(loader)), loader.stats()["batches"], loader.on_error)
    """
    assert shmloader_run(tmp_path, source) == ["4 4 raise"]
