"""The sections that time whole steps, with their targets."""

from dataclasses import replace
from functools import partial

from .contenders import Contender, FmaLoop, Ours, Outcome, PyTorch, Work
from .contest import Case
from .examples import BF16
from .options import Options
from .report import Ratio, Row, Verdict, at_least, at_most

MIB = 2**20

CYCLEGAN = Work("cyclegan")
HOURGLASS = Work("hourglass", batch=4, stacks=2)
GENERATOR = Work("generator")
LORA = Work("135M", batch=2)
TRAINING = {"CycleGAN": CYCLEGAN, "hourglass": HOURGLASS}

# Each limit in MiB, with the most that it may cost.
LIMITS = {1024: 1.15, 512: 1.35, 256: 1.6, 64: None, 16: 2.0}
# What a run may hold beyond its limit, in MiB, apart from its pictures' pixels.
OVERHEAD = 96


def against_pytorch(options: Options) -> list[Case]:
    def cells(target: float, ours: Outcome, eager: Outcome, compiled: Outcome | None = None) -> Row:
        ratio = Ratio.of(eager.seconds, ours.seconds)
        return {
            "Ours, s": ours.step_seconds(),
            "Eager, s": eager.step_seconds(),
            "Eager over ours": ratio,
            "Target": at_least(target, ratio.median),
            "`torch.compile`, s": compiled.step_seconds() if compiled else None,
            "Compiled over ours": Ratio.of(compiled.seconds, ours.seconds) if compiled else None,
        }

    def case(label: str, ours: Ours, target: float, rounds: int = 3) -> Case:
        others: list[Contender] = [PyTorch(ours.work, is_bf16=BF16 in ours.flags, forces_avx2=ours.forces_avx2)]
        if options.compiles and not (ours.forces_avx2 or ours.flags or ours.work.is_language_model):
            others.append(PyTorch(ours.work, is_compiled=True))
        return Case(label, ours, others, partial(cells, target), rounds)

    avx2_cases = {
        "avx512": [case("CycleGAN, AVX2 forced on both sides", Ours(CYCLEGAN, forces_avx2=True), 1.5)],
        "avx2": [case("CycleGAN on AVX2: the first row's run, as the processor has no more", Ours(CYCLEGAN), 1.5)],
    }
    bf16_cases = [
        case("CycleGAN, bf16", Ours(CYCLEGAN, flags=BF16), 2.5),
        case("hourglass, bf16", Ours(HOURGLASS, flags=BF16), 1.6, rounds=5),
        case("llm: SmolLM2-135M with LoRA, bf16", Ours(LORA, flags=BF16), 1.5, rounds=7),
    ]
    isa = options.isa.removesuffix("bf16")
    return [
        case("CycleGAN step, 256 px, batch 1", Ours(CYCLEGAN), 2.0),
        case("CycleGAN, ours in 512 MiB and PyTorch unlimited", Ours(CYCLEGAN, 512), 1.3),
        case("hourglass step, 2 stacks, batch 4", Ours(HOURGLASS), 2.0 if isa == "avx512" else 1.5, rounds=5),
        case("generator inference, 256 px", Ours(GENERATOR, restarts_after=2), 2.0, rounds=7),
        case("llm: SmolLM2-135M with LoRA, 2 × 256 tokens", Ours(LORA), 1.3, rounds=7),
        case("llm: SmolLM2-135M writes a token", Ours(Work("writing"), restarts_after=1), 1.0),
        *avx2_cases.get(isa, []),
        *(bf16_cases if options.has_bf16 else []),
    ]


def memory_of(contender: Ours, ours: Outcome) -> Row:
    last, reserved = ours.summary["steps"][-1], ours.summary["peak_reserved_bytes"] / MIB
    # A picture in and a picture out.
    pixels = 2 * 3 * contender.work.size**2 * 3 / 4 / MIB if contender.work.model == "photo" else 0
    return {
        "Reserved": round(reserved),
        "Resident": Verdict(f"{ours.resident_mib:,.0f}", ours.resident_mib <= reserved + OVERHEAD + pixels),
        **{kind.title(): round(last[f"{kind}_bytes"] / MIB) for kind in ("recomputed", "offloaded", "fetched")},
        "Tiles": last["tiles"],
        "Space": round(ours.summary["peak_offloaded_bytes"] / MIB),
    }


def limited(contender: Ours, target: float | None, is_exact: bool, unlimited: Outcome, ours: Outcome) -> Row:
    ratio, last = Ratio.of(ours.seconds, unlimited.seconds), ours.summary["steps"][-1]
    is_same = ours.weights == unlimited.weights
    row: Row = {
        "Seconds": ours.step_seconds(),
        "Over unlimited": ratio,
        "Target": at_most(target, ratio.median) if target else None,
        **memory_of(contender, ours),
        "Weights": Verdict("same", is_same) if is_exact else f"micro-batches of {last['micro_batch']}",
    }
    return row | dict.fromkeys(["Over unlimited", "Weights"] if ours is unlimited else [])


def limit_case(label: str, ours: Ours, target: float | None = None, is_exact: bool = True, rounds: int = 3) -> Case:
    unlimited = replace(ours, limit_mib=None, flags="", is_cached=True)
    return Case(label, unlimited, [ours], partial(limited, ours, target, is_exact), rounds)


def limits(_: Options) -> list[Case]:
    return [
        limit_case("no limit", Ours(CYCLEGAN)),
        *(limit_case(f"{limit} MiB", Ours(CYCLEGAN, limit), target) for limit, target in LIMITS.items()),
        limit_case("the smallest limit", Ours(CYCLEGAN, "smallest")),
        limit_case("512 MiB, past the page cache", Ours(CYCLEGAN, 512, is_cached=False), 1.35),
    ]


def published(_: Options) -> list[Case]:
    work = Work("hourglass", batch=16, stacks=8)
    return [
        limit_case("no limit", Ours(work), rounds=2),
        limit_case("2 GiB", Ours(work, 2048), 1.5, rounds=2),
        limit_case("2 GiB, `--no-exact`", Ours(work, 2048, "--no-exact"), is_exact=False, rounds=2),
        limit_case("128 MiB", Ours(work, 128), 3.0, rounds=2),
    ]


def tiles(_: Options) -> list[Case]:
    """Each turn is a new process, since a paused one would take the page cache's memory."""

    def by_pixel(large: Outcome, small: Outcome) -> Row:
        ratio = Ratio.of(large.seconds, [seconds * (1024 / CYCLEGAN.size) ** 2 for seconds in small.seconds])
        row: Row = {"Seconds": large.step_seconds(), "Over unlimited": ratio, "Target": at_most(2.5, ratio.median)}
        return row | memory_of(largest, large)

    gpt = Ours(Work("distilgpt2", batch=4), 32, restarts_after=2)
    volumes = Ours(Work("unet3d", batch=2, size=128), 256, restarts_after=2)
    photo = Ours(Work("photo", size=4000), 128, restarts_after=1)
    large = Ours(Work("cyclegan", size=768), 64, restarts_after=2)
    largest = Ours(Work("cyclegan", size=1024), 128, restarts_after=1)
    return [
        limit_case("distilgpt2, 4 × 128 tokens, 32 MiB", gpt, 2.5),
        limit_case("3-D U-Net, two volumes of 128³, 256 MiB", volumes),
        limit_case("translating 4000 × 3000, 128 MiB", photo, 2.0, rounds=1),
        limit_case("CycleGAN, 768 px, 64 MiB", large, 2.0, rounds=1),
        Case("CycleGAN, 1024 px, 128 MiB", largest, [Ours(CYCLEGAN, restarts_after=3)], by_pixel, rounds=1),
    ]


def language(_: Options) -> list[Case]:
    def from_disk(ours: Outcome) -> Row:
        waiting = f"{sum(ours.waits) / len(ours.waits):.0%}"
        return {"Seconds": ours.step_seconds(), **memory_of(largest, ours), "Waiting for the disk": waiting}

    largest = Ours(Work("8B", size=512), 256, is_cached=False)
    return [
        limit_case("llm: 135M, 2 × 256 tokens, 32 MiB", Ours(LORA, 32), 1.5, rounds=7),
        limit_case("llm: 135M, 1 × 8,192 tokens, 128 MiB", Ours(Work("135M", size=8192), 128), 1.5, rounds=1),
        limit_case("llm: 1.7B, 2 × 256 tokens, 128 MiB", Ours(Work("1.7B", batch=2), 128), 1.3),
        Case("llm: Llama-3-8B's shape, 1 × 512 tokens, 256 MiB, past the page cache", largest, [], from_disk, rounds=1),
    ]


def threads(options: Options) -> list[Case]:
    def cells(two: Outcome, one: Outcome, loop_on_two: Outcome, loop_on_one: Outcome) -> Row:
        ratio = Ratio.of(one.seconds, two.seconds)
        return {
            "One, s": one.step_seconds(),
            "Two, s": two.step_seconds(),
            "One over two": ratio,
            "Target": at_least(1.8, ratio.median),
            "The same for the FMA loop": Ratio.of(loop_on_one.seconds, loop_on_two.seconds),
        }

    two = "" if options.threads == 2 else "--threads 2"
    return [
        Case(name, Ours(work, flags=two), [Ours(work, flags="--threads 1"), FmaLoop(2), FmaLoop(1)], cells)
        for name, work in TRAINING.items()
    ]


def scale(_: Options) -> list[Case]:
    def cells(times: float, small: Outcome, large: Outcome) -> Row:
        ratio = Ratio.of([seconds / times for seconds in large.seconds], small.seconds)
        seconds = {"Before, s": small.step_seconds(), "After, s": large.step_seconds()}
        return {**seconds, "Time a pixel, after over before": ratio, "Target": at_most(1.1, ratio.median)}

    small = Ours(Work("cyclegan", size=128))
    grown = {"batch 10": Work("cyclegan", batch=10, size=128), "404 px": Work("cyclegan", size=404)}
    return [
        Case(f"to {name}", small, [Ours(work)], partial(cells, work.batch * (work.size / 128) ** 2), rounds=2)
        for name, work in grown.items()
    ]


def precision(_: Options) -> list[Case]:
    def cells(most_share: float | None, full: Outcome, half: Outcome) -> Row:
        ratio = Ratio.of(half.seconds, full.seconds)
        share = half.summary["peak_activation_bytes"] / full.summary["peak_activation_bytes"]
        return {
            "f32, s": full.step_seconds(),
            "bf16, s": half.step_seconds(),
            "bf16 over f32": ratio,
            "Target": at_most(1.0, ratio.median),
            "Activation bytes, bf16 over f32": share,
            "Their target": at_most(most_share, share) if most_share else None,
        }

    def case(label: str, ours: Ours, most_share: float | None = None) -> Case:
        return Case(label, ours, [replace(ours, flags=BF16)], partial(cells, most_share), rounds=5)

    return [
        *(case(name, Ours(work), 0.55) for name, work in TRAINING.items()),
        case("distilgpt2", Ours(Work("distilgpt2", batch=4), restarts_after=3)),
        case("llm", Ours(LORA)),
    ]


def steady(_: Options) -> list[Case]:
    def cells(ours: Outcome) -> Row:
        calls, conversions = (ours.summary["steps"][-1][key] for key in ("source_calls", "layout_conversions"))
        return {
            "Page faults, first step": ours.page_faults[0],
            "Page faults, last step": ours.page_faults[-1],
            "Allocator's system calls": calls,
            "Layout conversions": conversions,
            "Target": Verdict("no calls or conversions", calls == conversions == 0),
        }

    return [Case(name, Ours(work), [], cells) for name, work in TRAINING.items()]


SECTIONS = {
    "steps": ("Whole steps against PyTorch", against_pytorch),
    "limits": ("CycleGAN under a limit", limits),
    "threads": ("One thread against two", threads),
    "precision": ("bf16 against f32", precision),
    "steady": ("A steady step", steady),
    "scale": ("CycleGAN from batch 1 at 128 px to ten times the work", scale),
    "tiles": ("Work whose single ops are larger than the limit", tiles),
    "language": ("LoRA on language models under a limit", language),
    "published": ("The hourglass of 8 stacks at batch 16 under a limit", published),
}
