"""Set a run up: its settings, its loaders, and the weights that it starts from."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..advice.small_images import (
    BLOCK_GRID,
    SCALE,
    SCALE_FLAG,
    sample_sizes,
    shows_block_grid,
    warn_if_scaled_up,
)
from ..errors import InputError
from ..loader.loader import JigsawLoader
from ..model.cfn import CFN
from ..model.timm_trunks import is_timm
from ..permutations import Permutations, permutations_from_flag
from ..puzzle.tiler import dtype_name
from ..sources.options import with_groups_of_0_2
from ..sources.read_only import refuse_outputs
from ..transfer.checkpoint import Checkpoint
from ..transfer.export import expects
from ..transfer.weights import fitting_weights, read_weights, where_found
from .data import RunData, make_loaders, open_probe, open_sources
from .data_paths import data_name
from .distributed import DistContext
from .run import Run
from .run_folder import OnLog, RunFolder, default_folder
from .settings import RECIPES, Settings
from .step import choose_precision, seed_generators


@contextlib.contextmanager
def open_run(
    given: dict[str, Any], out: Path | None, resume: bool, dist: DistContext, on_log: OnLog | None
) -> Iterator[Run]:
    """Nothing is written until everything has been checked."""
    folder = RunFolder(dist.broadcast_from_main(lambda: out or default_folder(resume)), on_log)
    checkpoint = dist.broadcast_from_main(lambda: folder.read_checkpoint(resume))
    is_of_0_2 = bool(checkpoint and checkpoint.rules_of_0_2)
    if is_of_0_2:  # a job's script repeats its first command, with --resume
        given = with_groups_of_0_2(given)
    settings = Settings.resolve(given, checkpoint.settings if checkpoint else None)
    settings = dataclasses.replace(settings, rules_of_0_2=is_of_0_2)
    dist = dist.on_device(settings.device)
    with contextlib.ExitStack() as stack:
        devices = [] if dist.device.type == "cpu" else [dist.device]
        stack.enter_context(torch.random.fork_rng(devices, device_type=dist.device.type))
        stack.enter_context(torch.enable_grad())
        init = None if checkpoint else _read_init(settings, dist)
        settings = _with_network_of(init, settings, given)
        settings, data = _open_data(stack, settings, given, checkpoint, folder, dist)
        _announce(settings, data.loader, checkpoint, folder, dist)
        model = _make_model(settings, len(data.loader.permutations), checkpoint, init, dist)
        run = Run(settings, dist, folder, model, data, checkpoint)
        if dist.is_main:
            if settings.data is not None:
                warn_if_scaled_up(data.sizes, settings.puzzle)
            saved = settings.as_dict()
            if shows_block_grid(data.sizes, settings.puzzle):
                saved["puzzle"]["scale"] = None  # so that --config turns it off too
            stack.enter_context(folder.writing(saved, checkpoint))
        del checkpoint, init
        with run.showing_progress():
            yield run
        loaders = [loader for loader in (data.loader, data.val) if loader is not None]
        if skipped := sum(len(loader.skipped) for loader in loaders):
            run.say(f"{skipped} unreadable sample(s) were skipped; `dali-jigsaw check` lists them.")


def _open_data(
    stack: contextlib.ExitStack,
    settings: Settings,
    given: dict[str, Any],
    checkpoint: Checkpoint | None,
    folder: RunFolder,
    dist: DistContext,
) -> tuple[Settings, RunData]:
    """Also returns the settings, since a new run's puzzle depends on the sizes of its images."""
    permutations = _permutations(settings, given, checkpoint)
    dtype = choose_precision(settings, dist.device)
    source, held_out = stack.enter_context(open_sources(settings, checkpoint))
    for each in (source, held_out):
        if each is not None:
            refuse_outputs(each, *folder.outputs)
    sizes = dist.broadcast_from_main(lambda: sample_sizes(source))
    is_new = settings.data is not None and not checkpoint
    is_scale_free = is_new and "scale" not in given.get("puzzle", {})
    if is_scale_free and shows_block_grid(sizes, settings.puzzle):
        dist.say(f"Using {SCALE_FLAG}, since {BLOCK_GRID}. --no-scale turns it off.")
        scaled = dataclasses.replace(settings.puzzle, scale=SCALE)
        settings = dataclasses.replace(settings, puzzle=scaled)
    loader, val = make_loaders(settings, source, held_out, permutations, dist, dtype)
    stack.enter_context(loader)
    if val is not None:
        stack.enter_context(val)
    probe = None
    if settings.probe is None and settings.probe_every:
        warnings.warn("--probe-every is ignored without --probe.", stacklevel=1)
    if dist.is_main and settings.probe is not None:
        probe = stack.enter_context(open_probe(settings, dist.device, folder.outputs))
    return settings, RunData(loader, val, probe, sizes)


def _announce(
    settings: Settings,
    loader: JigsawLoader,
    checkpoint: Checkpoint | None,
    folder: RunFolder,
    dist: DistContext,
) -> None:
    dist.say(
        f"Backend {loader.backend}, tiler {loader.tiler or 'reference'}, device {loader.device}, "
        f"{dtype_name(loader.dtype)}, {dist.world_size} rank(s) with {loader.num_workers} "
        "worker(s) each."
    )
    data = settings.data
    what = "synthetic scenes" if data is None else f"images from {data_name(data)}"
    dist.say(
        f"Training on {len(loader.dataset):,} {what}, "
        f"{len(loader.permutations)} permutations, recipe {settings.recipe}, into {folder.path}"
        + (f", from step {checkpoint.step}." if checkpoint else ".")
    )


def _permutations(
    settings: Settings, given: dict[str, Any], checkpoint: Checkpoint | None
) -> Permutations:
    if checkpoint and "permutations" not in given:
        return Permutations(checkpoint.permutations.numpy())
    return permutations_from_flag(settings.permutations, settings.puzzle)


def _make_model(
    settings: Settings,
    permutations: int,
    checkpoint: Checkpoint | None,
    init: dict[str, Any] | None,
    dist: DistContext,
) -> CFN:
    """A checkpoint's weights are restored later, with the optimiser's."""
    seed_generators(settings.seed, dist.device)
    if checkpoint:
        return CFN(**checkpoint.model_arguments)
    model = CFN(
        num_permutations=permutations,
        grid=settings.puzzle.grid,
        tile=settings.puzzle.tile,
        backbone=settings.backbone,
        variant=settings.variant,
        width=settings.width,
        input_scale=1.0 if settings.puzzle.normalize == "none" else None,
    )
    if init:
        _load_init(model, init, settings)
    return model


def _read_init(settings: Settings, dist: DistContext) -> dict[str, Any] | None:
    """As an export."""
    if (name := settings.init) is None:
        if is_timm(settings.backbone) and "." in settings.backbone:
            warnings.warn(
                f"--backbone {settings.backbone} has fresh weights, whatever its tag says; pass "
                f"--init {settings.backbone} to start from the published ones.",
                stacklevel=1,
            )
        return None
    arguments = (
        name,
        settings.backbone,
        settings.puzzle.tile,
        settings.weights_key,
        settings.variant,
    )
    export = dist.broadcast_from_main(lambda: read_weights(*arguments))
    if "found_under" in export:
        dist.say(where_found(export))
    return export


def _with_network_of(
    export: dict[str, Any] | None, settings: Settings, given: dict[str, Any]
) -> Settings:
    """The settings that make this trunk, where the user has asked for no others."""
    if export is None:
        return settings
    sizes = {k: v for k, v in export["arguments"].items() if k in ("variant", "width")}
    network = {"backbone": export["backbone"], **sizes}
    asked = RECIPES[given.get("recipe", "default")] | given
    return dataclasses.replace(settings, **{k: v for k, v in network.items() if k not in asked})


def _load_init(model: CFN, export: dict[str, Any], settings: Settings) -> None:
    fitting, misfits = fitting_weights(model.trunk, export)
    if misfits:
        found = (
            f"Between --init {settings.init} ({export['backbone']}) and this {settings.backbone} "
            f"trunk, {misfits}"
        )
        ours = model.trunk.state_dict()
        if 2 * sum(map(torch.numel, fitting.values())) < sum(map(torch.numel, ours.values())):
            raise InputError(
                f"{found}. Most of the trunk would stay random. For a file of ours, leave out "
                "--backbone, --variant and --width, which --init then sets; otherwise check them."
            )
        warnings.warn(f"{found}. The trunk keeps its fresh weights for those.", stacklevel=1)
    if not expects(export, settings.puzzle.normalize):
        warnings.warn(
            f"The weights of --init expect another normalisation than this run's "
            f"{settings.puzzle.normalize!r}: {export['normalization']}. Pass --normalize, or "
            "--mean and --std, to match them.",
            stacklevel=1,
        )
    model.trunk.load_state_dict(fitting, strict=False)
