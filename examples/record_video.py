"""Record a video of the pretrained pendulum controller. Requires the `mp4` extra.

python examples/record_video.py
"""

import agents

episode = agents.play(agents.Controller.pretrained("pendulum"))
episode.save("pendulum.mp4")
print(f"Wrote pendulum.mp4: {episode}")
