"""Trains a small network on a folder of images, with one sub-folder for each class.

    python examples/train_images.py FOLDER [--compare]

With --compare it trains a second time on torch's loader, and checks that every loss is the same.
"""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any

import torch
from torch import nn
from torchvision import datasets, transforms

import shmloader


def make_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2), nn.BatchNorm2d(outputs), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, classes)]
    return nn.Sequential(*layers, *head)


def train(loader_class: Any, folder: str, epochs: int) -> list[float]:
    torch.manual_seed(0)
    augment = transforms.Compose(
        [transforms.RandomResizedCrop(64), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    )
    dataset = datasets.ImageFolder(folder, augment)
    loader = loader_class(dataset, batch_size=32, shuffle=True, num_workers=2)
    network = make_network(len(dataset.classes))
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    losses = []
    for epoch in range(epochs):
        started = time.perf_counter()
        for images, labels in loader:
            loss = nn.functional.cross_entropy(network(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        mean = sum(losses[-len(loader) :]) / len(loader)
        print(f"  epoch {epoch + 1}: loss {mean:.4f}, {time.perf_counter() - started:.2f} s")
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network on an image folder.")
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--compare", action="store_true", help="train on torch's loader too")
    arguments = parser.parse_args()

    print("shmloader")
    losses = train(shmloader.DataLoader, arguments.folder, arguments.epochs)
    if arguments.compare:
        print("torch")
        if train(torch.utils.data.DataLoader, arguments.folder, arguments.epochs) != losses:
            sys.exit("The losses differ.")
        print(f"All {len(losses)} losses are equal.")


if __name__ == "__main__":
    main()
