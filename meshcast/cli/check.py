"""meshcast check"""

import argparse

from meshcast.cli.inputs import add_input_arguments, reading


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from meshcast.cli.check_report import describe_files, describe_mesh, paragraph
    from meshcast.inputs import Recording, concerns, require_usable
    from streams.rounds.replay import load

    recording = Recording.read_quietly(args.inputs, **reading(args))
    inputs, settings = recording.inputs, recording.settings
    meshes = load(inputs.batches, settings.window_s, settings.interfaces, inputs.refusals.extend)
    print(paragraph("Read", describe_files(inputs)))
    print(paragraph("Warnings", list(concerns(inputs)) or ["none: every record was used"]))
    require_usable(inputs)
    for mesh in meshes.values():
        print(f"\nMesh {mesh.name!r}")
        for title, lines in describe_mesh(mesh):
            print(paragraph(title, lines))
