"""meshcast check"""

import argparse

from meshcast.cli.inputs import add_input_arguments, reading


def configure(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument("--all", action="store_true", help="name every link, however many there are")


def run(args: argparse.Namespace) -> None:
    from meshcast.cli.check_report import WindowTally, describe_files, describe_mesh, paragraph
    from meshcast.inputs import Recording, concerns, require_usable
    from streams.rounds.mesh import Mesh

    recording = Recording.read_quietly(args.inputs, **reading(args))
    tallies: dict[Mesh, WindowTally] = {}
    inputs, notes = recording.inputs, list(concerns(recording.inputs))
    print(paragraph("Read", describe_files(inputs)))
    for mesh, windows in recording.load(store=True, report=notes.append):
        tallies.setdefault(mesh, WindowTally()).add(windows)
    print(paragraph("Warnings", notes or ["none: every record was used"]))
    require_usable(inputs)
    for mesh, tally in tallies.items():
        print(f"\nMesh {mesh.name!r}")
        for title, lines in describe_mesh(mesh, tally, args.all):
            print(paragraph(title, lines))
