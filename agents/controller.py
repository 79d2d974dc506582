"""`Controller`: a policy with its parameters, which can be called, evaluated, saved and loaded."""

import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from agents.evaluation import validate_and_run
from agents.export import generate_c_source
from agents.policies import EnvInterface, Policy
from agents.rollouts import Environment, open_backend
from agents.rollouts.actor import Actor
from agents.storage import configs, files, migrations, values
from swim_envs import validation
from swim_envs.arrays import FloatArray
from swim_envs.registry import find_spec

FILE_NAME = "controller.json"


class Controller:
    """A policy with fixed parameters, which maps observations to actions.

    Call `reset` before each episode.

    >>> controller = Controller.load("gait.json")
    >>> env = gym.make(controller.env_id, **controller.env_kwargs)
    >>> observation, _ = env.reset()
    >>> controller.reset()
    >>> env.step(controller(observation))

    Attributes:
        policy: The policy architecture.
        parameters: The policy parameters, of shape (size,).
        interface: The spaces and time step of the training environment.
        env_id: Its Gymnasium id, or None if a factory function created it.
        env_kwargs: Its keyword arguments.
        score: The return that a search measured on the nominal task, or None.
        varied_score: The mean return on held-out seeds under domain randomization, or None if the
            search did not randomize.
    """

    def __init__(
        self,
        policy: Policy,
        parameters: ArrayLike,
        interface: EnvInterface,
        env_id: str | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        score: float | None = None,
        varied_score: float | None = None,
    ) -> None:
        self.policy = Policy.validate_instance(policy)
        self.interface = interface
        self._fitted_policy = policy.fit(interface)  # `reset(env)` refits it to another interface.
        self.parameters = validation.validate_finite_array(
            "parameters", parameters, (self._fitted_policy.size,)
        ).copy()
        self.env_id = env_id
        self.env_kwargs = validation.validate_mapping("env_kwargs", env_kwargs)
        self.score = score
        self.varied_score = varied_score
        self._actor: Actor | None = None

    @classmethod
    def from_parameters(
        cls,
        env: Environment,
        policy: Policy,
        parameters: ArrayLike,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> Self:
        """Create a controller from a parameter vector, such as an external optimizer's result.

        Args:
            env: A Gymnasium id, or a function that returns an environment.
            policy: The policy architecture.
            parameters: Finite values, with the shape of `parameter_space(env, policy)`.
            env_kwargs: Keyword arguments for the environment.

        Returns:
            A controller whose `score` is None.

        Raises:
            ValueError: If `policy` does not support `env`, or `parameters` is invalid.
        """
        with open_backend(env, env_kwargs) as backend:
            return cls(policy, parameters, backend.interface, backend.env_id, backend.env_kwargs)

    def reset(self, env: gym.Env[Any, Any] | None = None) -> None:
        """Reinitialize the policy state for a new episode.

        Args:
            env: The environment to control, if it is configured differently from `env_kwargs`. The
                controller adopts its time step, torque limit and action bounds until it is passed
                another one.

        Raises:
            ValueError: If the spaces of `env` are incompatible with the controller.
        """
        if env is not None:
            interface = self.interface.adapt_to_env(EnvInterface.from_env(env))
            self._fitted_policy, self._actor = self.policy.fit(interface), None
        self._actor = self._actor or Actor(self._fitted_policy)
        self._actor.reset(self.parameters)

    def __call__(self, observation: Any) -> Any:
        """Advance the policy by one step.

        Args:
            observation: One element of the observation space, without a batch axis.

        Returns:
            An element of the action space.

        Raises:
            ValueError: If `observation` does not have the shape of a `Box` observation space.
        """
        if self._actor is None:
            self.reset()
        assert self._actor is not None
        space = self.interface.observation_space
        if isinstance(space, gym.spaces.Box) and np.shape(observation) != space.shape:
            raise ValueError(
                f"observation must have shape {space.shape}, not {np.shape(observation)}"
            )
        return self._actor.act(observation)

    @property
    def memory(self) -> FloatArray:
        """A copy of the policy state, of shape (memory_size,). Node activations come first."""
        if self._actor is None:
            return np.zeros(self._fitted_policy.memory_size)
        return self._actor.memory[0].copy()

    def returns(
        self,
        env: Environment | None = None,
        *,
        env_kwargs: Mapping[str, Any] | None = None,
        episodes: int = 1,
        seed: int = 0,
        workers: int | None = None,
        device: str = "cpu",
    ) -> FloatArray:
        """Evaluate the controller.

        Args:
            env: A Gymnasium id or a function that returns an environment. Defaults to `env_id`.
            env_kwargs: Keyword arguments for the environment. In the training environment, they
                override the stored `env_kwargs`.
            episodes: The number of episodes.
            seed: Episode `k` starts from `reset(seed=seed + k)`.
            workers: The maximum number of CPU cores to use. Defaults to all.
            device: "cpu", or "cuda" for a compiled task.

        Returns:
            The return of each episode, of shape (episodes,). A failed episode gives NaN.

        Raises:
            ValueError: If an argument is invalid, or the environment is unknown or incompatible.
        """
        with open_backend(*self.resolve_environment(env, env_kwargs), workers, device) as backend:
            fitted_policy = self.policy.fit(self.interface.adapt_to_env(backend.interface))
            candidates = self.parameters[np.newaxis]
            return validate_and_run(backend, fitted_policy, candidates, episodes, seed).returns[0]

    def resolve_environment(
        self, env: Environment | None = None, env_kwargs: Mapping[str, Any] | None = None
    ) -> tuple[Environment, dict[str, Any]]:
        """Return the environment to run in and its keyword arguments, as `returns` documents."""
        if env is None and self.env_id is None:
            raise ValueError(
                "env is required, because this controller has env_id=None; pass env (--env ID)"
            )
        if env is None and self.env_id not in gym.registry:
            raise ValueError(
                f"this controller's env_id, {self.env_id}, is not registered with Gymnasium; "
                f"import its module first (--env MODULE:{self.env_id})"
            )
        requested_id = find_spec(env).id if isinstance(env, str) else None
        is_training_env = env is None or self.env_id in (None, requested_id)
        stored_kwargs = self.env_kwargs if is_training_env else {}
        overrides = validation.validate_mapping("env_kwargs", env_kwargs)
        if isinstance(ranges := stored_kwargs.get("randomize"), Mapping):
            # An explicit value replaces the stored range of that parameter.
            ranges = {name: bounds for name, bounds in ranges.items() if name not in overrides}
            stored_kwargs = stored_kwargs | {"randomize": ranges}
        return env or str(self.env_id), stored_kwargs | overrides

    def save(self, path: files.PathLike) -> None:
        """Write the controller atomically as JSON.

        Args:
            path: The file to write. Missing parent directories are created.

        Raises:
            ValueError: If `env_kwargs`, a space or a policy field cannot be encoded as JSON.
        """
        files.write_json(path, self.to_json())

    def export(self, path: files.PathLike) -> None:
        """Write the controller as one C99 file, which docs/hardware.md describes.

        Args:
            path: The file to write. Missing parent directories are created.

        Raises:
            ValueError: If the suffix of `path` is not ".c" or ".h".
        """
        validation.validate_choice("the suffix of path", Path(path).suffix.lower(), (".c", ".h"))
        source = generate_c_source(self._fitted_policy, self.parameters, self.env_id)
        with files.write_atomically(Path(path).expanduser()) as temporary_path:
            temporary_path.write_text(source, encoding="ascii")

    @classmethod
    def load(cls, path: files.PathLike) -> Self:
        """Read a controller, without importing or executing anything that the file names.

        Args:
            path: A controller file, or the output directory of a search.

        Returns:
            The stored controller.

        Raises:
            FileNotFoundError: If there is no controller file at `path`.
            ValueError: If the file is corrupt, has a newer format version, or names a policy class
                that has not been imported.
        """
        path = Path(path).expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        with files.wrap_read_errors(path, "controller"):
            return cls.from_json(files.read_json(path))

    @classmethod
    def pretrained(cls, name: str) -> Self:
        """Load a pretrained controller that is distributed with the package.

        Args:
            name: "swimmer", "target", "pendulum", "acrobot" or "pendubot".

        Returns:
            The controller for that task.

        Raises:
            ValueError: If `name` is unknown.
        """
        paths = {path.stem: path for path in Path(__file__).with_name("pretrained").glob("*.json")}
        return cls.load(paths[validation.validate_choice("name", name, sorted(paths))])

    def to_json(self) -> files.JsonObject:
        """Return the content of the controller file, which docs/files.md specifies."""
        content = {
            "env_id": self.env_id,
            "env_kwargs": values.to_json("env_kwargs", self.env_kwargs),
            "return": self.score,
            "varied_return": self.varied_score,
            **configs.interface_to_json(self.interface),
            "policy": configs.config_to_json(self.policy),
            "parameters": self.parameters.tolist(),
        }
        return files.add_format_header("controller", content)

    @classmethod
    def from_json(cls, data: files.JsonObject) -> Self:
        """Decode the content of a controller file of any supported format version."""
        data = migrations.migrate_controller(data)
        env_id, env_kwargs = data["env_id"], data["env_kwargs"]
        if not isinstance(env_id, str | None):
            raise ValueError(f"env_id must be a string or null, not {reprlib.repr(env_id)}")
        if not isinstance(env_kwargs, dict):
            raise ValueError(f"env_kwargs must be a dictionary, not {reprlib.repr(env_kwargs)}")
        env_kwargs = values.from_json(env_kwargs)
        # Shimmy's compatibility environments forward their `env_id` argument to another `make`.
        for stored_id in (env_id, env_kwargs.get("env_id")):
            if ":" in str(stored_id):
                raise ValueError(
                    "env_id must not have a 'module:' prefix, which would import code, "
                    f"but is {reprlib.repr(stored_id)}"
                )
        return cls(
            configs.config_from_json(Policy, data["policy"]),
            data["parameters"],
            configs.interface_from_json(data),
            env_id,
            env_kwargs,
            _validate_score("return", data["return"]),
            _validate_score("varied_return", data.get("varied_return")),
        )

    def __repr__(self) -> str:
        policy = f"{type(self.policy).__name__} with {len(self.parameters)} parameters"
        return f"<Controller: {policy} for {self.env_id}, return {self.score}>"


def _validate_score(key: str, score: object) -> float | None:
    return None if score is None else validation.validate_real(key, score)
