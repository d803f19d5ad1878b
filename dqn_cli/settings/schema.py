"""Every setting, declared once. Flags, YAML keys, keywords and the docs come from here."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from dqn_cli.errors import InputError

MAIN, ENV, NETWORK, LEARNING = "Start here", "Environment", "Network", "Learning"
REPLAY, EXPLORATION, EVALUATION, HARDWARE = (
    "Replay",
    "Exploration",
    "Evaluation and saving",
    "Hardware",
)
BUILT_IN_NETWORKS = ("auto", "mlp", "conv")


def about(group: str, description: str) -> Meta:
    return Meta(title=group, description=description)


Count = Annotated[int, Meta(ge=0, le=10**12)]
Positive = Annotated[int, Meta(ge=1, le=10**12)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Real = Annotated[float, Meta(ge=-1e30, le=1e30)]
Widths = Annotated[tuple[Annotated[int, Meta(ge=1, le=16_384)], ...], Meta(max_length=32)]


# fmt: off
class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Counts and intervals are in environment steps, summed over all environments."""

    env: Annotated[str, about(MAIN,
        "A Gymnasium id, module:Id, or file.py:ClassOrFactory.")] = ""
    data: Annotated[str, about(MAIN,
        "A Minari data set, by its id or folder. Alone, train on its episodes. With --env, they "
        "are a head start.")] = ""
    steps: Annotated[Positive | None, about(MAIN,
        "Train for this many steps. Unset: until solved or no longer improving.")] = None
    until_return: Annotated[Real | None, about(MAIN,
        "Stop once the greedy policy reaches this mean return.")] = None
    time_limit: Annotated[Annotated[float, Meta(gt=0, le=1e9)] | None, about(MAIN,
        "Stop in time, with a result: 60, 90s, 5m or 2h.")] = None
    preset: Annotated[str | None, about(MAIN,
        "A published algorithm in place of our recipe: dqn, double, dueling, prioritized, c51, "
        "qr, munchausen or rainbow.")] = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1), about(MAIN,
        "The same seed gives the same run, for the same --threads.")] = 0

    env_args: Annotated[dict[str, Any], about(ENV,
        "A keyword argument for the environment. Repeat for more.")] = {}
    eval_env_args: Annotated[dict[str, Any], about(ENV,
        "A keyword argument that differs in evaluation, such as held-out levels.")] = {}
    max_episode_steps: Annotated[Positive | None, about(ENV,
        "Truncate episodes after this many steps.")] = None
    memory: Annotated[bool, about(ENV,
        "Let the policy use what the episode has shown so far, and not just the latest "
        "observation.")] = False
    frame_stack: Annotated[int, Meta(ge=1, le=64), about(ENV,
        "How many of the latest observations the network sees.")] = 1
    discretize: Annotated[Annotated[int, Meta(ge=2, le=4096)] | None, about(ENV,
        "Turn each continuous action into this many values, bounds included.")] = None
    read_observations: Annotated[Literal["auto", "board", "list", "plain"], about(ENV,
        "board: an array is a grid of cells. list: a matrix holds like items, a row each. plain: "
        "every number has weights of its own. auto: by the shapes, and by a few steps of "
        "play.")] = "auto"
    read_actions: Annotated[Literal["auto", "joint", "parts"], about(ENV,
        "Learn an action of several parts jointly, or a part at a time. auto: in parts above "
        "100 combinations.")] = "auto"
    n_envs: Annotated[int, Meta(ge=1, le=4096), about(ENV,
        "Copies of the environment that step together.")] = 16
    batched: Annotated[bool, about(ENV,
        "Make an id by its vector_entry_point, which steps all copies in one call.")] = False
    one_instance: Annotated[bool, about(ENV,
        "Open the environment once, for training and evaluation both. Set by itself if a second "
        "copy fails to open.")] = False
    clip_rewards: Annotated[bool, about(ENV,
        "Learn from rewards clipped to ±1. Reported returns stay raw.")] = False
    life_loss_ends: Annotated[bool, about(ENV,
        "Atari: learn as if losing a life ended the episode.")] = False

    network: Annotated[str, about(NETWORK,
        "auto, mlp, conv, or file.py:factory for your own torch module.")] = "auto"
    network_gives_values: Annotated[bool, about(NETWORK,
        "Your module gives the Q-values, and no layers follow it. Set by itself if its factory "
        "needs a second argument, the number of outputs.")] = False
    convolutions: Annotated[Literal["light", "nature", "residual"], about(NETWORK,
        "The layers that read a picture: ours for a CPU, those of Mnih et al. 2015, or "
        "IMPALA's.")] = "light"
    hidden: Annotated[Widths, about(NETWORK,
        "Widths of the fully connected layers.")] = (128, 128)
    layer_norm: Annotated[bool, about(NETWORK,
        "Normalise each fully connected layer before its ReLU.")] = True
    dueling: Annotated[bool, about(NETWORK,
        "Split Q into a state value and advantages.")] = True
    noisy: Annotated[bool, about(NETWORK,
        "Add learned noise to the fully connected layers.")] = False
    head: Annotated[Literal["scalar", "categorical", "quantile"], about(NETWORK,
        "Predict the mean return, or its distribution as in C51 or QR-DQN.")] = "scalar"
    atoms: Annotated[int, Meta(ge=2, le=1024), about(NETWORK,
        "Atoms or quantiles of a distributional head.")] = 51
    v_min: Annotated[Real | None, about(NETWORK,
        "Lowest atom of a categorical head. Unset: found from the data.")] = None
    v_max: Annotated[Real | None, about(NETWORK,
        "Highest atom of a categorical head. Unset: found from the data.")] = None
    normalize_observations: Annotated[bool, about(NETWORK,
        "Standardise numeric observations, from the replay.")] = True
    log_scales: Annotated[bool, about(NETWORK,
        "Before that, take the logarithm of those that span many powers of ten.")] = True
    normalize_images: Annotated[bool, about(NETWORK,
        "Standardise each pixel of a picture too, so that what moves stands out.")] = True
    scale_values: Annotated[bool, about(NETWORK,
        "Predict values in units of a typical reward, from the replay.")] = True
    center_values: Annotated[bool, about(NETWORK,
        "Where no episode terminates, take the median reward off before learning.")] = True
    price_penalties: Annotated[bool, about(NETWORK,
        "Learn a huge penalty as a moderate one, and as a toll on the steps that risk it.")] = True
    average_steps: Annotated[Count, about(NETWORK,
        "Evaluate and save a moving average of the weights over about this many steps, or "
        "fewer early on. 0: the weights themselves.")] = 400
    init_from: Annotated[str | None, about(NETWORK,
        "Start from the weights of this checkpoint or run.")] = None

    learning_rate: Annotated[float, Meta(gt=0, le=1e30), about(LEARNING,
        "Adam's step size.")] = 1e-3
    weight_decay: Annotated[float, Meta(ge=0, le=1000), about(LEARNING,
        "Each update shrinks the weights by this times the learning rate, as in AdamW.")] = 0.0
    batch_size: Annotated[int, Meta(ge=1, le=65_536), about(LEARNING,
        "Transitions in an update.")] = 64
    gamma: Annotated[Fraction, about(LEARNING,
        "The discount.")] = 0.99
    n_steps: Annotated[int, Meta(ge=1, le=1000), about(LEARNING,
        "Rewards summed before the target bootstraps.")] = 5
    greedy_windows: Annotated[bool, about(LEARNING,
        "End an n-step window before the first exploratory action (Watkins).")] = True
    double: Annotated[bool, about(LEARNING,
        "Let the online network choose the next action, and the target network value it.")] = False
    advantage_learning: Annotated[float, Meta(ge=0, le=0.99), about(LEARNING,
        "Widen the gaps between actions while learning: each target is lowered by this share of "
        "its gap to the best. Q-values mean the same. For a scalar head.")] = 0.0
    munchausen: Annotated[bool, about(LEARNING,
        "Use soft targets, with the scaled log-policy added to the reward.")] = False
    munchausen_temperature: Annotated[float, Meta(ge=1e-6, le=1e6), about(LEARNING,
        "Temperature of the Munchausen policy.")] = 0.03
    loss: Annotated[Literal["mse", "huber"], about(LEARNING,
        "The TD loss of a scalar head.")] = "mse"
    mirror_boards: Annotated[bool, about(LEARNING,
        "Also learn from mirrored and turned boards, where the actions can follow.")] = True
    blur_recorded: Annotated[bool, about(LEARNING,
        "Add noise to measurements that come back exactly, so that they are not learnt by heart. "
        "On by default with --eval-env-arg.")] = False
    learning_starts: Annotated[Count, about(LEARNING,
        "Random steps before the first update.")] = 1000
    train_freq: Annotated[Positive, about(LEARNING,
        "Steps between rounds of updates.")] = 4
    gradient_steps: Annotated[int, Meta(ge=1, le=10**6), about(LEARNING,
        "Updates in a round.")] = 1
    target_update_interval: Annotated[Positive, about(LEARNING,
        "Steps between syncs of the target network.")] = 100
    tau: Annotated[float, Meta(gt=0, le=1), about(LEARNING,
        "How far a sync moves the target network. Below 1: Polyak averaging.")] = 1.0
    max_grad_norm: Annotated[float, Meta(ge=0, le=1e30), about(LEARNING,
        "Clip the gradient to this norm. 0: never.")] = 10.0

    buffer_size: Annotated[Positive, about(REPLAY,
        "Observations that the replay holds: one a step, and one more an episode.")] = 200_000
    prioritized: Annotated[bool, about(REPLAY,
        "Replay transitions in proportion to their error.")] = False
    priority_alpha: Annotated[Fraction, about(REPLAY,
        "The power of the error in a priority.")] = 0.6
    priority_beta: Annotated[Fraction, about(REPLAY,
        "The first power of the importance weights.")] = 0.4
    priority_beta_steps: Annotated[Positive, about(REPLAY,
        "Steps over which that power rises to 1.")] = 200_000

    exploration_steps: Annotated[Positive, about(EXPLORATION,
        "Steps after learning_starts over which epsilon falls from 1.")] = 3000
    exploration_waits: Annotated[bool, about(EXPLORATION,
        "Keep epsilon at 1 while every step has paid the same and none has terminated.")] = True
    exploration_final_eps: Annotated[Fraction, about(EXPLORATION,
        "The final epsilon, or the lowest rung of the ladder.")] = 0.01
    exploration_top_eps: Annotated[Fraction, about(EXPLORATION,
        "The top rung of a ladder of epsilons across environments and episodes. "
        "0: one for all.")] = 0.5
    exploration_hold: Annotated[int, Meta(ge=1, le=10_000), about(EXPLORATION,
        "The longest that a random action is held. 1: plain epsilon-greedy.")] = 100
    search: Annotated[bool, about(EXPLORATION,
        "When training stops making progress, look for new states on purpose.")] = True

    baseline: Annotated[str, about(EVALUATION,
        "Your own rule, as file.py:function, to score on the same episodes as the policy.")] = ""
    eval_every: Annotated[Count | None, about(EVALUATION,
        "Steps between greedy evaluations. 0: never. Unset: as often as is cheap.")] = None
    eval_share: Annotated[float, Meta(ge=0.001, le=10), about(EVALUATION,
        "About so many steps of evaluation for each step of training. Set to 0.06 by itself if a "
        "step takes 5 ms or more.")] = 0.3
    eval_max_steps: Annotated[Positive | None, about(EVALUATION,
        "Cut evaluation episodes here. Unset: the environment's own limit, or 10,000.")] = None
    best_by: Annotated[str, about(EVALUATION,
        "What the best checkpoint maximises: return, or a number in the last info.")] = "return"
    patience: Annotated[Positive | None, about(EVALUATION,
        "With no --steps, stop after this many steps with no improvement. Unset: 50,000, or "
        "150,000 while there is a goal to reach or nothing has been learnt. Boards and images "
        "wait longer, and a run with no environment less long.")] = None
    checkpoint_every: Annotated[Count | None, about(EVALUATION,
        "Steps between saves for resuming. 0: only at the end. Unset: about every 30 s.")] = None

    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], about(HARDWARE,
        "Where the network and the replay live.")] = "auto"
    engine: Annotated[Literal["auto", "compiled", "torch"], about(HARDWARE,
        "compiled runs fully connected networks on the CPU; torch runs everything.")] = "auto"
    workers: Annotated[Annotated[int, Meta(ge=0, le=1024)] | None, about(HARDWARE,
        "Processes (threads, for Atari) that step environments. Unset: some, if that pays.")] = None
    threads: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, about(HARDWARE,
        "Threads of the torch engine on the CPU. Unset: 1, or up to 8 for images.")] = None
    cuda_graph: Annotated[bool, about(HARDWARE,
        "Capture updates and acting as CUDA graphs. Not yet run on a GPU.")] = False
    bfloat16: Annotated[bool | None, about(HARDWARE,
        "Train the layers that read pictures in bfloat16. Unset: on a CPU that has it, and with "
        "gpu_defaults on a GPU that has it.")] = None
    gpu_defaults: Annotated[bool, about(HARDWARE,
        "For pictures, take the defaults that are meant to keep a GPU busy. Not yet run on a "
        "GPU.")] = False

    @property
    def captures(self) -> bool:
        return self.cuda_graph and self.device == "cuda"

    @property
    def atoms_per_action(self) -> int:
        return 1 if self.head == "scalar" else self.atoms

    @property
    def gap_share(self) -> float:
        """Munchausen targets widen the gaps in their own way."""
        return self.advantage_learning if self.head == "scalar" and not self.munchausen else 0

    @property
    def can_learn_parts(self) -> bool:
        """Whether the best of each part makes the best action, under this head and target."""
        return self.head != "categorical" and not self.munchausen
# fmt: on


NEED_AN_ENVIRONMENT: dict[str, Any] = {
    "env_args": {},
    "eval_env_args": {},
    "n_envs": 1,
    "until_return": None,
    "baseline": "",
    "best_by": "return",
}


def refuse_contradictions(settings: Settings) -> None:
    """Refuse, by name, settings that make no sense together."""
    s = settings
    fixed_support = s.v_min is not None or s.v_max is not None
    smallest_buffer = 2 * s.n_envs * (s.frame_stack + 2)
    problems = {
        f"loss huber is for a scalar head; head {s.head} has a loss of its own. Drop one.": (
            s.loss == "huber" and s.head != "scalar"
        ),
        "v_min and v_max place the atoms of head categorical. Set that head, or drop them.": (
            fixed_support and s.head != "categorical"
        ),
        "Set both v_min and v_max, with v_min the lower, or neither.": (
            fixed_support and (s.v_min is None or s.v_max is None or s.v_min >= s.v_max)
        ),
        "read_actions parts works with neither head categorical nor munchausen. Drop one.": (
            s.read_actions == "parts" and not s.can_learn_parts
        ),
        f"read_observations {s.read_observations} needs network auto. Drop one.": (
            s.read_observations in ("board", "list") and s.network != "auto"
        ),
        "network_gives_values needs --network file.py:factory, and no noisy layers.": (
            s.network_gives_values and (s.noisy or s.network in BUILT_IN_NETWORKS)
        ),
        "until_return needs evaluations, but eval_every is 0. Drop one.": (
            s.until_return is not None and s.eval_every == 0
        ),
        "A baseline is scored in evaluations, but eval_every is 0. Drop one.": (
            bool(s.baseline) and s.eval_every == 0
        ),
        "eval_env_args needs a second environment, but it opens only once. Run dqn eval with "
        "--env-arg after training.": s.one_instance and bool(s.eval_env_args),
        f"buffer_size {s.buffer_size} is too small for n_envs {s.n_envs} and frame_stack "
        f"{s.frame_stack}. Use at least {smallest_buffer}.": s.buffer_size < smallest_buffer,
    }
    if s.data and not s.env:
        problems |= {
            f"{name} needs an environment. Drop it, or add --env.": getattr(s, name) != unset
            for name, unset in NEED_AN_ENVIRONMENT.items()
        }
    for message, found in problems.items():
        if found:
            raise InputError(message)


# What came after format 1, as it is for a run, a checkpoint or a config.yaml of that format.
AS_IN_FORMAT_1 = {
    "read_observations": "plain",
    "read_actions": "joint",
    "center_values": False,
    "price_penalties": False,
    "weight_decay": 0.0,
    "log_scales": False,
    "advantage_learning": 0.0,
    "mirror_boards": False,
    "blur_recorded": False,
    "network_gives_values": False,
    "memory": False,
    "search": False,
    "convolutions": "nature",
    "normalize_images": False,
    "bfloat16": None,
    "gpu_defaults": False,
    "batched": False,
    "baseline": "",
    "data": "",
    "eval_share": 0.3,
}
