"""Run in a folder that test_windows.py has made, on either system, and write what came out."""

import json
import os
import sys
import threading
import zlib

import torch

from dali_jigsaw import JigsawLoader, Puzzle, open_source, train

PUZZLE = Puzzle(resize=52, crop=49, tile=12, flip=0.5, normalize="none")
SOURCES = {
    "a folder": "photos",
    "a pattern": "photos/**/*.jpg",
    "a Windows-1252 list": "list.csv",
    "tars": "tars",
    "compressed tars": "compressed/*.tar.gz",
}
RUN = {"puzzle": PUZZLE, "width": 0.03, "batch_size": 4, "workers": 2, "loader": "torch"}


def epoch(source, **options):
    options |= {"backend": "torch", "device": "cpu", "multiprocessing_context": "spawn"}
    outputs = "tiles", "labels", "indices", "targets"
    with JigsawLoader(
        source, batch_size=4, puzzle=PUZZLE, outputs=outputs, num_workers=2, **options
    ) as loader:
        batches = [[zlib.crc32(item.numpy().tobytes()) for item in batch] for batch in loader]
        return {"batches": batches, "data": loader.state_dict()["data"]}


def stopped_and_resumed():
    """Another program has the checkpoint open for a while, and the picture throughout."""
    whole = train("photos", out=f"{sys.platform}-whole", steps=6, **RUN).state_dict()
    train("photos", out=(out := f"{sys.platform}-resumed"), steps=3, **RUN)
    with open(f"{out}/curves.png", "rb"), open(f"{out}/last.pt", "rb") as checkpoint:

        def let_go_soon(line):
            threading.Timer(2, checkpoint.close).start()

        resumed = train("photos", out=out, resume=True, steps=6, on_log=let_go_soon).state_dict()
    state = torch.load(f"{out}/last.pt", weights_only=True)["loader"]
    return {"is_exact": all(torch.equal(whole[k], resumed[k]) for k in whole), "loader": state}


if __name__ == "__main__":
    results = {name: epoch(source) for name, source in SOURCES.items()}
    results["a disk cache"] = [epoch("photos", cache="disk", cache_dir=sys.platform) for _ in "12"]
    sides = open_source(["photos", "list.csv"], group_key="folder").split(0.3)
    results["a split"] = [[os.path.basename(s.name(i)) for i in range(len(s))] for s in sides]
    results["a stopped and resumed run"] = stopped_and_resumed()
    with open(f"{sys.platform}.json", "w") as file:
        json.dump(results, file)
