"""A user's dataset, and the processes that run it."""

import contextlib

import psutil
import torch

from dali_jigsaw import View

# A loader's arguments that give 4×4 images as they are, with their targets.
WHOLE_IMAGE = {
    "views": {"image": View(4, resize=4, normalize="none")},
    "outputs": ("image", "targets"),
    "dtype": torch.uint8,
}


class Calling:
    def __init__(self, function, size=23):
        self.function, self.size = function, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(index)


def worker_processes():
    """The ids of this process's living children, but for multiprocessing's own."""
    found = set()
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            is_alive = child.status() != psutil.STATUS_ZOMBIE
            if is_alive and "resource_tracker" not in " ".join(child.cmdline()):
                found.add(child.pid)
    return found


class RepeatedAugmentation(torch.utils.data.Sampler):
    """As DeiT's: a shuffle by the epoch, with each index three times, dealt to the ranks."""

    def __init__(self, dataset, num_replicas, rank):
        self.dataset, self.num_replicas, self.rank, self.epoch = dataset, num_replicas, rank, 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return len(self.dataset) // self.num_replicas

    def __iter__(self):
        generator = torch.Generator().manual_seed(self.epoch)
        order = torch.randperm(len(self.dataset), generator=generator).repeat_interleave(3)
        return iter(order[self.rank :: self.num_replicas][: len(self)])
