"""A Lightning run that records its batches. As a program: one rank of a DDP run and its resumes."""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import shmloader
from tests.integrations.common import noisy, samples
from tests.support import seed_everything


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.seen, self.epochs, self.validated = [], [], []

    def training_step(self, batch):
        self.seen.append(batch)
        self.epochs.append(self.current_epoch)
        return self.layer(batch + torch.rand(())).square().mean()

    def validation_step(self, batch):
        self.validated.append(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-4)


class Sharded(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(noisy, shmloader.shard(range(12)))


def make_trainer(folder=None, save=None, **options):
    """`save` says when checkpoints are written to `folder`, each as <step>.ckpt."""
    naming = {"filename": "{step}", "auto_insert_metric_name": False, "save_top_k": -1}
    return lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=save is not None,
        callbacks=[] if save is None else [ModelCheckpoint(folder, **naming, **save)],
        **options,
    )


def fit(loader, folder=None, save=None, resume=None, validation=None, **options):
    """Returns the model, and the loader that Lightning trained from."""
    seed_everything(1 if resume is None else 2)
    model, trainer = Recorder(), make_trainer(folder, save, **options)
    trainer.fit(model, loader, validation, ckpt_path=resume and folder / f"{resume}.ckpt")
    return model, trainer.train_dataloader


def main(folder):
    results = {}
    for resume in (None, 4, 6):
        options = {"on_error": "skip", "max_restarts": 7, "memory_limit": "64MiB"}
        loader = shmloader.DataLoader(samples(), 2, shuffle=True, num_workers=1, **options)
        save = None if resume else {"every_n_train_steps": 1}
        model, used = fit(loader, folder, save, resume, strategy="ddp", devices=2)
        assert used is not loader
        kept = {name: getattr(used, name) for name in options}
        results[resume] = {"seen": model.seen, "stats": used.stats(), "options": kept}
    for name, save, resume in (
        ("stream", {"every_n_train_steps": 4}, None),
        ("stream resumed", None, 4),
    ):
        loader = shmloader.DataLoader(Sharded(), 2, num_workers=1)
        model, _ = fit(loader, folder / "stream", save, resume, strategy="ddp", devices=2)
        results[None][name] = model.seen
    loader = shmloader.DataLoader(samples(), 2, num_workers="auto", max_workers=3)
    _, used = fit(loader, strategy="ddp", devices=2)
    assert used is not loader
    assert (used.num_workers, used.max_workers, used.stats()["batches"]) == ("auto", 3, 9)
    torch.save(results, folder / f"rank{model.global_rank}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
