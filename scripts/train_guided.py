"""Train the bundled guided model from random weights."""

import argparse
from pathlib import Path

import msan

AERIAL_ONE_IN = 5  # more of these would crowd out the imagery that has near-infrared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imagery", type=Path, help="the folder that training_imagery.py makes")
    parser.add_argument("output", type=Path)
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--steps", type=int)
    budget.add_argument("--minutes", type=float)
    args = parser.parse_args()

    places = sorted((args.imagery / "multires/train").iterdir())
    stacks = [[path for path in sorted(place.glob("*.tif")) if path.stem != "60m"] for place in places]
    aerial = sorted((args.imagery / "ucmerced/train").rglob("*.webp"))[::AERIAL_ONE_IN]
    imagery = [args.imagery / "scenes/train", *aerial, *stacks]
    with msan.show_progress() as progress:
        options = {"config": Path(__file__).with_name("guided.toml"), "steps": args.steps, "minutes": args.minutes}
        print(msan.train(imagery, args.output, recipe="guided", from_scratch=True, progress=progress, **options))


if __name__ == "__main__":
    main()
