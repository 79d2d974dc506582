"""`swim watch`: real-time playback and video recording."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from agents.cli import arguments
from agents.playback import adapters, display
from agents.rollouts.backend import MAX_EPISODE_STEPS
from swim_envs.registry import find_spec, is_task_spec


@click.command("watch")
@click.argument("name", metavar="NAME|FILE")
@arguments.env_option
@arguments.import_option
@arguments.set_option
@click.option(
    "--record",
    "video_path",
    type=click.Path(path_type=Path, dir_okay=False),
    callback=arguments.expand_user_path,
    help="Write a .gif or .mp4 file instead of opening a window.",
)
@click.option(
    "--episodes",
    type=click.IntRange(1, 10**6),
    help="Play this many episodes, with their time limit.",
)
@click.option("--loop", is_flag=True, help="Repeat episodes until the window is closed.")
@arguments.seed_option
def watch_controller(
    name: str,
    env_id: str | None,
    env_kwargs: dict[str, Any],
    video_path: Path | None,
    episodes: int | None,
    loop: bool,
    seed: int,
) -> None:
    """Play a pretrained or saved controller in real time.

    Drag a link or press the arrow keys to push the body of a swim-envs task, whose episode has no
    time limit by default. A click moves a target. Space pauses, R restarts, and Q or Escape quits.
    """
    if video_path and loop:
        raise ValueError(
            "--loop cannot be combined with --record, because the video would never end; "
            "use --episodes"
        )
    if video_path:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # Render without a window.
    controller = arguments.load_controller(name)
    has_duration = video_path or episodes or loop or "max_episode_steps" in env_kwargs
    if not has_duration and is_task_spec(find_spec(str(controller.resolve_environment(env_id)[0]))):
        loop, env_kwargs = True, env_kwargs | {"max_episode_steps": MAX_EPISODE_STEPS}
    seeds = range(seed, seed + (sys.maxsize if loop else episodes or 1))
    with (
        arguments.attribute_errors_to_env_kwargs(env_kwargs),
        adapters.make_env_factory(controller, env_id, env_kwargs)("rgb_array") as env,
    ):
        if video_path:
            steps = (
                step
                for episode_seed in seeds
                for step in adapters.iterate_steps(controller, env, episode_seed)
            )
            display.record_video(env, steps, video_path)
            click.echo(f"Wrote {video_path}")
            return
        from swim_envs.rendering.window import NoDisplayError

        try:
            for episode_return in display.show_episodes(controller, env, seeds):
                click.echo(f"Return {episode_return:.6g}")
        except NoDisplayError as error:
            raise ValueError(f"{error}; write a video instead with --record FILE.gif") from None
