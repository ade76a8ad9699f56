"""meshcast check"""

import argparse

from meshcast.cli.inputs import add_input_arguments, concerns, do_without_pandas, options_of, require_usable


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from meshcast.cli.check_report import describe_files, describe_mesh, paragraph
    from streams.ingest.inputs import read_inputs
    from streams.rounds.replay import load
    from streams.settings import Settings

    do_without_pandas()
    settings, inputs = Settings.from_environment(), read_inputs(args.inputs, options_of(args))
    window_s = inputs.window_s or settings.window_s
    meshes = load(inputs.batches, window_s, settings.interfaces, inputs.refusals.extend)
    print(paragraph("Read", describe_files(inputs)))
    print(paragraph("Warnings", list(concerns(inputs)) or ["none: every record was used"]))
    require_usable(inputs)
    for mesh in meshes.values():
        print(f"\nMesh {mesh.name!r}")
        for title, lines in describe_mesh(mesh):
            print(paragraph(title, lines))
