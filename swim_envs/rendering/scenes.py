"""Composes one frame of any task from its scene and the heads-up display."""

from swim_envs.rendering import double_pendulum, swimmer
from swim_envs.rendering.canvas import Canvas
from swim_envs.rendering.state import RenderState
from swim_envs.tasks import DoublePendulum, Swimmer, Task
from swim_envs.tasks.actuators import get_action_scaling


def draw_frame(task: Task, render_state: RenderState) -> Canvas:
    """Render the latest state. An override of `Task.draw` replaces the built-in scene."""
    canvas = Canvas()
    overrides_draw = type(task).draw is not Task.draw
    if isinstance(task, Swimmer) and not overrides_draw:
        swimmer.draw_scene(canvas, task, render_state)
    elif isinstance(task, DoublePendulum) and not overrides_draw:
        double_pendulum.draw_scene(canvas, task, render_state)
    else:
        task.draw(canvas, render_state.states[-1])
    canvas.draw_push_value(render_state.push_torques)
    canvas.draw_hud(render_state, get_action_scaling(task), task.action_labels())
    return canvas
