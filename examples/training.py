"""What the examples share: a loop over epochs that can resume after a crash, and log to TensorBoard."""

import sys
from pathlib import Path

import numpy as np

import graphc
from graphc import distributed


def add_arguments(parser):
    parser.add_argument(
        "--resume",
        nargs="?",
        type=Path,
        const=Path(parser.prog).with_suffix(".safetensors"),
        metavar="FILE",
        help="save a checkpoint after each epoch, and continue from it if it exists (default: %(const)s)",
    )
    parser.add_argument("--tensorboard", type=Path, metavar="DIR", help="log each epoch's figures here")


def epochs(step, options, data=()):
    """Yields the number of each epoch that is still to run, and a dict for the loop to put its figures in.

    The checkpoint holds the count of finished epochs, and every shared variable of `step` but the `data`.
    """
    finished = graphc.shared(np.int64(0))
    state = {"step": step, "epochs": finished}
    if options.tensorboard:
        or_exit(options.tensorboard.mkdir, parents=True, exist_ok=True)
    if options.resume and options.resume.exists():
        or_exit(graphc.load, options.resume, state, exclude=data)
        say(f"resuming after epoch {finished.get_value()}")
    elif options.resume:  # Saving now finds a bad path before an epoch is spent.
        or_exit(graphc.save, options.resume, state, exclude=data)

    for epoch in range(int(finished.get_value()) + 1, options.epochs + 1):
        figures = {}
        yield epoch, figures
        if options.tensorboard and distributed.rank() == 0:
            or_exit(log, options.tensorboard, epoch, figures)
        if options.resume:
            finished.set_value(epoch)
            or_exit(graphc.save, options.resume, state, exclude=data)


def say(text):
    """Once, however many ranks there are."""
    if distributed.rank() == 0:
        print(text)


def log(folder, epoch, figures):
    """A closed file for each epoch survives a crash. `purge_step` hides an earlier try at this epoch."""
    from tensorboardX import SummaryWriter  # Slow to import, and needed only here.

    with SummaryWriter(str(folder.absolute()), purge_step=epoch, filename_suffix=f".{epoch:06}") as writer:
        for name, value in figures.items():
            writer.add_scalar(name, value, epoch)


def or_exit(action, *arguments, **keywords):
    try:
        return action(*arguments, **keywords)
    except (OSError, graphc.errors.CheckpointError) as error:
        sys.exit(str(error))
