"""A projection counts what a run moves, follows its equations, and names its constants' sources."""

import json
import math
import random
import sys
import textwrap
from pathlib import Path

import harness
from harness import BRIEF, ROOT, TINY, Case, Json, Outcome, finish, start

COUNTS = (
    "variant",
    "tokens",
    "mode",
    "waves",
    "local",
    "forwards_in_node",
    "wire_bytes",
    "dispatch_wire_bytes",
    "combine_wire_bytes",
    "wire_control_bytes",
    "logical_bytes",
    "traffic_bytes",
)
# Each of two ranks sends all its tokens to the other, and computes its own and the other's.
PAIR = ("--hidden", 1008, "--intermediate", 1024, "--experts", 2, "--top-k", 2, "--ranks", 2)
PAIR += ("--routing", "uniform", "--tokens", 32, "--mode", "latency")
ROW_BYTES, EXPERT_VALUES = 2016, 3 * 1008 * 1024
BOUNDLESS = {
    "link-gbps": 1e6,
    "node-gb-per-s": 1e6,
    "nic-messages-per-s": 1e12,
    "proxy-messages-per-s": 1e12,
    "memory-tb-per-s": 1e6,
    "weights-tb-per-s": 1e6,
    "bf16-tflops": 1e6,
    "dc-us": 0,
    **{f"{name}-{part}-us": 0 for name in ("gda", "proxy") for part in ("issue", "round-trip")},
    **{f"{leg}-fixed-us": 0 for leg in ("dispatch", "combine")},
}


def minimoe(*words: object) -> Outcome:
    return finish(start([harness.program, *words]))


def random_job(seed: int) -> list[object]:
    draw = random.Random(seed)
    ranks, node = draw.choice([(4, 2), (6, 3), (6, 2), (5, 2), (3, 4), (4, 1)])
    experts = draw.choice([3, 12, 40])
    job = ["--hidden", draw.choice([48, 144]), "--intermediate", 16, "--experts", experts]
    job += ["--top-k", draw.randint(1, min(experts, 5)), "--ranks-per-node", node, "--seed", seed]
    job += ["--rank-tokens", ",".join(str(draw.choice([0, 5, 33, 100])) for _ in range(ranks - 1))]
    job[-1] = f"{job[-1]},70"
    job += ["--routing", draw.choice(["uniform", "zipf:1.5"]), "-q", draw.randint(1, 3)]
    job += ["--mode", ("throughput", "latency", "throughput", "auto")[seed % 4]]
    job += ["--waves", draw.choice([0, 1, 3]), "--local", draw.choice(["auto", "p2p", "nic"])]
    job += [draw.choice(["--dtype", "--dispatch-dtype"]), draw.choice(["bf16", "fp8"])]
    placement = draw.choice(["contiguous", "round-robin", "balanced"])
    copies = 4 if placement == "balanced" else 0
    job += ["--placement", placement, "--redundant-experts", copies]
    job += ["--buffer-budget", 1e-9 if seed % 3 == 0 else 3]
    job += ["--combine-dtype", "fp8" if seed % 3 == 1 else "bf16"]
    return [*job, "--transport", draw.choice(["gda", "proxy"]), "--kernel", "fused,split"]


class Projecting(Case):
    def project(self, *options: object) -> Json:
        outcome = minimoe("project", *options, "-J", "-")
        self.assertEqual(outcome.status, 0, outcome.stderr)
        report: Json = json.loads(outcome.stdout)
        self.assertIs(report["modelled"], True)
        self.assertEqual({row["basis"] for row in report["results"]}, {"modelled"})
        return report

    def assert_near(self, value: float, expected: float, share: float = 1e-3) -> None:
        self.assertAlmostEqual(value, expected, delta=abs(expected) * share)


class Counts(Projecting):
    def test_they_equal_a_runs(self) -> None:
        def check(job: list[object]) -> list[Json]:
            ran = self.results(*job, "-n", 1, "-w", 0, "--rounds", 1, "--check-tokens", 1)
            projected = self.project(*job, "--traffic")["results"]
            for measured, modelled in zip(ran, projected, strict=True):
                # Options of a run that a projection lacks must not show up as if given.
                self.assertNotIn("delay_rank", modelled)
                self.assertEqual(
                    *({key: row[key] for key in COUNTS} for row in (measured, modelled))
                )
                self.assertEqual(measured["buffer_bytes"], modelled["buffer_bytes"])
            return ran

        recorded = ["--routing", ROOT / "inputs/routing/tokens.csv", "--ranks", 4, "--experts", 64]
        recorded += ["--hidden", 32, "--intermediate", 16, "--top-k", 8, "--ranks-per-node", 2]
        one_node = [*random_job(0)[:6], "--top-k", 2, "--ranks", 4, "--routing", "uniform"]
        one_node += ["--transport", "p2p,gda"]
        ran = self.each(check, [*map(random_job, range(14)), recorded, one_node])
        for key in (
            "forwards_in_node",
            "mode",
            "waves",
            "dispatch_dtype",
            "combine_dtype",
            "local",
        ):
            self.assertGreater(len({rows[0][key] for rows in ran if rows}), 1, key)

    def test_an_expert_map_places_its_copies_as_in_a_run(self) -> None:
        path = self.folder / "map.json"
        path.write_text(json.dumps({"physical_to_logical_map": [[*range(12), 0, 0, 5, 11]]}))
        job = ("--hidden", 32, "--intermediate", 16, "--experts", 12, "--top-k", 2)
        job += ("--routing", "zipf:1", "--transport", "gda")
        mapped = (*job, "--expert-map", path)
        (ran,) = self.results(*mapped, "--ranks", 4, *BRIEF)
        (with_map,), (without,) = (
            self.project(*words, "--ranks", 4, "--traffic")["results"] for words in (mapped, job)
        )
        self.assertEqual(with_map["traffic_bytes"], ran["traffic_bytes"])
        self.assertNotEqual(without["traffic_bytes"], ran["traffic_bytes"])
        self.assertEqual([row["ranks"] for row in self.project(*mapped)["results"]], [8, 16])
        self.assert_fails(minimoe("project", *mapped, "--ranks", 32), 2, "map.json")
        self.assert_fails(minimoe("project", *mapped, "-J", path), 2, "--expert-map both name")

    def test_the_routers_groups_limit_the_nodes_of_a_token(self) -> None:
        """DeepSeek-V3 takes 4 of 8 groups. Here each is a node, so 7 in 8 of them are far."""
        job = ("--model", "deepseek-v3", "--nodes", 8, "--mode", "throughput", "--transport", "gda")
        job += ("--dtype", "bf16")
        limited, free = (
            self.project(*job, "--routing", routing)["results"][0]["dispatch_wire_bytes"]
            / (64 * 128 * 14336)
            for routing in ("model", "uniform")
        )
        self.assert_near(limited, 4 * 7 / 8, 0.03)
        self.assert_near(free, 7 * (1 - math.comb(224, 8) / math.comb(256, 8)), 0.02)

    def test_the_sweep_reaches_2048_ranks_and_warns_past_the_knee(self) -> None:
        report = self.project("--model", "deepseek-v3", "--tokens", 16, "--gpu-memory-gb", 1)
        rows = report["results"]
        nvlink = rows.pop(2)
        self.assertEqual((nvlink["ranks"], nvlink["transport"]), (8, "p2p"))
        self.assertEqual(
            [(row["ranks"], row["transport"]) for row in rows],
            [(8 << step, transport) for step in range(9) for transport in ("gda", "proxy")],
        )
        for row in rows[2:]:
            self.assertEqual(row["connections"], (row["ranks"] - 8) * 2)
            self.assertEqual(row["past_knee"], row["ranks"] >= 1024)
            self.assertEqual(row["redundant_experts"], max(row["ranks"] - 256, 0))
            self.assertEqual(row["fits"], row["buffer_bytes"] + row["weight_bytes"] <= 1e9)
        warnings = " ".join(report["warnings"])
        self.assertEqual(warnings.count("past the knee at 1350"), 2)
        self.assertRegex(warnings, r"at 2048 ranks of 16 tokens, .* GB of a GPU that has 1;")


class Times(Projecting):
    def limited(self, constants: dict[str, float], *options: object) -> Json:
        given = [f"--{name}={value}" for name, value in (BOUNDLESS | constants).items()]
        result: Json = self.project(*PAIR, *given, *options)["results"][0]
        return result

    def test_each_limit_sets_the_time_when_it_is_the_only_one(self) -> None:
        rows = 32 * ROW_BYTES
        # A manifest of 32 entries, its signal and the packet's; then a signal on each queue.
        link, messages = (rows + 256 + 16, rows + 16), (32 + 3, 32 + 2)
        slow_nic = {"nic-messages-per-s": 1e6}
        past_knee = slow_nic | {"knee-connections": 1, "knee-exponent": -2}
        dc, dc_knee = ("--connection", "dc"), {"dc-knee-connections": 1, "dc-knee-exponent": -3}
        proxy = ("--transport", "proxy", "--proxy-workers", 2)
        cases = [
            ("link", {"link-gbps": 0.008}, (), *link, 0),
            ("node_link", {"node-gb-per-s": 0.001}, ("--local", "p2p"), rows, rows, 0),
            ("node_link", {"node-gb-per-s": 0.001}, ("--transport", "p2p"), rows, rows, 0),
            ("messages", slow_nic, (), *messages, 0),
            ("connections", past_knee, (), *(4 * count for count in messages), 0),
            ("connections", past_knee | dc_knee, dc, *(8 * count for count in messages), 0),
            ("latency", {"dc-us": 1.32}, dc, 1.32 + 2 * 0.01, 1.32 + 34 * 0.01, 0),
            ("proxy", {"proxy-messages-per-s": 0.5e6}, proxy, *messages, 0),
            ("issue", {"gda-issue-us": 1320}, (), 2 * 10, 34 * 10, 0),
            ("latency", {"gda-round-trip-us": 100, "combine-fixed-us": 7}, (), 50, 57, 0),
            ("weights", {"weights-tb-per-s": 1e-3}, (), 0, 0, 2 * EXPERT_VALUES / 1e3),
            (
                "arithmetic",
                {"bf16-tflops": 1},
                ("--ranks-per-gpu", 2),
                0,
                0,
                256e-6 * EXPERT_VALUES,
            ),
        ]
        for name, constants, options, dispatch, combine, experts in cases:
            with self.subTest(name):
                row = self.limited(constants, *options)
                found = (row["dispatch"]["us"], row["combine"]["us"], row["experts_us"])
                for value, expected in zip(found, (dispatch, combine, experts), strict=True):
                    self.assertAlmostEqual(value, expected, delta=0.02)
                self.assert_near(row["layer"]["us"], dispatch + combine + experts)
                self.assertEqual(row["layer"]["bottleneck"], name)

    def test_waves_hide_the_link_behind_the_experts(self) -> None:
        """With four waves, only the first's tokens and the last's results are waited for."""
        constants, job = {"link-gbps": 1, "bf16-tflops": 0.01}, ("--tokens", 128, "--waves", 4)
        for kernel, exposed in (("fused", 1 / 4), ("split", 1)):
            row = self.limited(constants, *job, "--kernel", kernel)
            legs = row["dispatch"]["us"] + row["combine"]["us"]
            self.assert_near(row["layer"]["us"] - row["experts_us"], exposed * legs)

    def test_the_documented_errors_against_deepep_are_current(self) -> None:
        script = ROOT / "scripts/check_projection.py"
        outcome = finish(start([sys.executable, script, "--minimoe", harness.program]))
        self.assertEqual((outcome.status, outcome.stdout.count("%")), (0, 12), outcome.stderr)
        self.assertIn(outcome.stdout, (ROOT / "docs/project.md").read_text())


class Verdict(Projecting):
    def test_the_winner_at_each_scale_has_the_least_time(self) -> None:
        job = ("--tokens", "4,64", "--nodes", "4,1", "--kernel", "fused,split")
        for extra, across in (((), "gda"), (("--gda-round-trip-us", 90), "proxy")):
            report = self.project(*job, *extra)
            self.assertEqual(report["verdict"]["basis"], "modelled")
            scales = report["verdict"]["scales"]
            self.assertEqual([scale["winner"] for scale in scales], [across] * 4 + ["p2p"] * 4)
            for scale in scales:
                best, second, *_ = sorted(
                    row["layer"]["us"]
                    for row in report["results"]
                    if all(row[key] == scale[key] for key in ("ranks", "tokens_per_rank", "kernel"))
                )
                self.assert_near(scale["ratio"], second / best, 1e-6)
        text = minimoe("project", *job).stdout
        self.assertRegex(text, r"Verdict, MODELLED(.*\n)+.*ranks 8, .*: p2p \(NVLink\) wins")

    def test_the_manuals_example_is_current(self) -> None:
        words = "project --model deepseek-v3 --link-gbps 400 --nodes 1,8,128"
        verdict = minimoe(*words.split()).stdout.split("#\n")[-1]
        quoted = f"minimoe {words}\n\nThat command ends with these lines:\n\n"
        self.assertIn(
            quoted + textwrap.indent(verdict, "    "), (ROOT / "docs/project.md").read_text()
        )

    def test_equal_times_have_no_winner(self) -> None:
        (scale,) = self.project(*PAIR, "--local", "p2p")["verdict"]["scales"]
        self.assertEqual((scale["winner"], scale["ratio"]), (None, 1))

    def test_dc_pays_between_the_two_knees_and_only_if_messages_set_the_time(self) -> None:
        """These have 16, 48, 112 and 240 connections."""
        job = ("--tokens", 1, "--nodes", "2,4,8,16", "--transport", "gda")
        job += ("--knee-connections", 20)
        slow = ("--nic-messages-per-s", 1e6)
        for options, expected, words in (
            (slow, (32, 128), "pays from 32 ranks.* to the sweep's end"),
            ((*slow, "--dc-knee-connections", 90), (32, 64), "and not beyond 64"),
            (("--nic-messages-per-s", 1e12), (None, None), "does not pay .* knee from 32"),
        ):
            (dc,) = self.project(*job, *options)["verdict"]["dc"]
            self.assertEqual((dc["pays_from_ranks"], dc["pays_up_to_ranks"]), expected)
            self.assertEqual(dc["rc_past_knee_from_ranks"], 32)
            self.assertRegex(minimoe("project", *job, *options).stdout, words)


class Defaults(Projecting):
    def test_a_model_is_in_its_published_number_format(self) -> None:
        for model, options, expected in (
            ("deepseek-v3", (), ("fp8", "fp8")),
            ("olmoe-1b-7b", (), ("bf16", "bf16")),
            ("deepseek-v3", ("--dtype", "bf16"), ("bf16", "bf16")),
            ("deepseek-v3", ("--dispatch-dtype", "bf16"), ("bf16", "bf16")),
            ("olmoe-1b-7b", ("--dispatch-dtype", "fp8"), ("bf16", "fp8")),
        ):
            row = self.project("--model", model, "--ranks", 8, *options)["results"][0]
            self.assertEqual((row["dtype"], row["dispatch_dtype"]), expected)

    def test_gdas_path_is_named_and_costs_time(self) -> None:
        def rows(*options: object) -> list[Json]:
            return self.project(*PAIR, *options)["results"]

        path = ("queues", "doorbell", "signal")
        (gda, proxy, _), slower = rows(), rows("--queues", "host", "--doorbell", "cpu")
        self.assertEqual([gda[key] for key in path], ["gpu", "gpu", "write"])
        self.assertEqual([slower[0][key] for key in path], ["host", "cpu", "write"])
        added = slower[0]["dispatch"]["busy_us"]["latency"] - gda["dispatch"]["busy_us"]["latency"]
        self.assert_near(added, (2.62 - 0.70) + 5.8 / 2)
        self.assertEqual(slower[1], proxy)
        self.assertIn(
            "gda: queues gpu, doorbell gpu, signal write", minimoe("project", *PAIR).stdout
        )


class Constants(Projecting):
    def saved(self, name: str, document: Json, **changes: object) -> Path:
        """As if it had been measured on a GPU."""
        changed = {
            key: [row | {"device": "cuda"} | changes for row in document.get(key, [])]
            for key in ("results", "findings")
        }
        (self.folder / name).write_text(json.dumps(document | changed))
        return self.folder / name

    def taken(self, *options: object) -> tuple[Json, Json]:
        report = self.project(*PAIR, *options)
        constants = report["constants"].items()
        return report, {key: each["value"] for key, each in constants if each["origin"] == "file"}

    def test_micro_gives_the_nics_and_a_software_nic_is_never_taken_for_a_real_one(self) -> None:
        micro: Json = {"schema": 1, "results": [], "findings": []}
        for words in (
            "issue -n 3 -w 0 --short",
            "bandwidth -n 3 -w 0 -b 1K -e 4K --runs 1 --laps 1 --transport gda",
            "rate --short --runs 1 --laps 1 --idle 0 --load 0 --transport proxy",
            "scaling --role both --connections 2,4 --runs 1 --laps 1 --transport gda",
        ):
            outcome = minimoe("micro", *words.split(), "--device", "cpu", "-J", "-")
            self.assertEqual(outcome.status, 0, outcome.stderr)
            for key in ("results", "findings"):
                micro[key] += json.loads(outcome.stdout)[key]
        (knee,) = (each for each in micro["findings"] if each["finding"] == "knee")
        knee |= {"knee_connections": 900, "exponent": -0.5}
        soft, real = self.saved("soft", micro), self.saved("real", micro, nic="mlx5_3")

        report, taken = self.taken("--from", real)
        self.assertEqual(list(taken), list(report["constants"])[:9])
        peak = max(row["gb_per_s"]["p50"] for row in micro["results"] if row["bytes"] >= 1024)
        self.assert_near(taken["link_gbps"], 8 * peak)
        self.assertEqual((taken["knee_connections"], taken["knee_exponent"]), (900, -0.5))
        self.assertRegex(report["constants"]["gda_issue_us"]["source"], "mlx5_3: .*real$")
        self.assertIs(report["results"][0]["software_nic"], False)

        report, none = self.taken("--from", soft)
        self.assertEqual((none, report["constants"]["link_gbps"]["origin"]), ({}, "paper"))
        self.assertRegex(report["warnings"][0], "software NIC's figures .* left out; --nic soft")
        report, same = self.taken("--from", f"{soft},{real}", "--nic", "soft")
        self.assertEqual(same, taken)
        self.assertTrue(all(report["constants"][key]["software_nic"] for key in same))
        self.assertIs(report["results"][0]["software_nic"], True)
        self.assertNotIn("link_gbps", self.taken("--from", real, "--link-gbps", 7)[1])

        for changes in ({"device": "cpu"}, {"verified": False, "role": "send"}):
            report, none = self.taken("--from", self.saved("bad", micro, nic="mlx5_3", **changes))
            self.assertEqual(none, {})
            self.assertRegex(report["warnings"][0], "no verified result on a GPU")

    def test_latencies_come_only_from_the_modelled_queues_and_doorbell(self) -> None:
        def measured(**trips: float) -> Path:
            row = {"experiment": "issue", "transport": "gda", "path": "shared", "bytes": 8}
            row |= {"delay_us": 0, "nic": "mlx5_0", "verified": True, "doorbell": "gpu"}
            rows = [row | {"queues": at, "round_trip_us": {"p50": us}} for at, us in trips.items()]
            return self.saved("-".join(trips), {"schema": 1, "results": rows})

        both, host = measured(gpu=9, host=17), measured(host=17)
        for options, queues, us in (
            (("--from", both), "gpu", 9),
            (("--from", both, "--queues", "host"), "host", 17),
            (("--from", host), "host", 17),
            (("--from", host, "--queues", "gpu"), "gpu", None),
        ):
            report, taken = self.taken(*options)
            found = (report["results"][0]["queues"], taken.get("gda_round_trip_us"))
            self.assertEqual(found, (queues, us))
            self.assertEqual("other queues" in " ".join(report["warnings"]), us is None)

    def test_a_lone_ranks_run_gives_the_rates_that_reproduce_it(self) -> None:
        job = (*TINY[:8], "--ranks", 1, "--tokens", "16,2048", "--routing", "uniform")
        run = self.report(*job, *BRIEF, "--transport", "gda", "--legs", "--check-tokens", 1)
        for result, us in zip(run["results"], (100, 900), strict=True):
            result["time_us"]["p50"] = us
            result["legs"]["dispatch"]["time_us"]["p50"] = 30
            result["legs"]["combine"]["time_us"]["p50"] = 10
        path = self.saved("run", run)
        few, many = self.project(*job, "--transport", "gda", "--from", path)["results"]
        found = (few["dispatch"], few["combine"], few["layer"], many["layer"])
        for time, expected in zip(found, (30, 10, 100, 900), strict=True):
            self.assert_near(time["us"], expected)

        script = [
            sys.executable,
            ROOT / "scripts/check_projection.py",
            "--minimoe",
            harness.program,
        ]
        run["system"]["ranks"][0]["pci"] = "0"
        outcome = finish(start([*script, self.saved("run", run), "--", "--from", path]))
        self.assertRegex(outcome.stdout, r"2048 tokens .*\| 900, 900, [+-]0% \|", outcome.stderr)

    def test_a_benchmark_gives_the_ceiling_and_each_dtypes_rate(self) -> None:
        words = "--shapes 8x256x128x2 --tokens 1024 --tables layer -n 1 --rest 0 --device cpu -J -"
        bench = json.loads(minimoe("bench", *words.split()).stdout)
        bench["ceilings"] = {"read_tb_per_s": 1e6}
        for result in bench["results"]:
            result["time_us"]["p50"] = 21 + 8.5 + {"bf16": 400, "fp8": 200}[result["dtype"]]
        _, taken = self.taken("--from", self.saved("bench", bench))
        self.assertEqual(list(taken), ["memory_tb_per_s", "bf16_tflops", "fp8_tflops"])
        for key, us in (("bf16_tflops", 400), ("fp8_tflops", 200)):
            self.assert_near(taken[key], 1024 * 2 * 6 * 256 * 128 / us / 1e6)

    def test_bad_input_is_refused_before_any_output(self) -> None:
        projection = self.folder / "projection"
        projection.write_text(json.dumps(self.project(*PAIR)))
        row = {"experiment": "bandwidth", "verified": True, "nic": "x", "gb_per_s": {"p50": -1}}
        negative = self.saved("negative", {"schema": 1, "results": [row]})
        for options, pattern in (
            (("--from", projection), "is itself a projection"),
            (("--from", ROOT / "inputs/models/glm-5.json"), "does not hold results"),
            (("--from", f"{negative},"), "empty name"),
            (("--from", negative), "gives -8 for link-gbps"),
            (("--from", negative, "-J", negative), "--json and --from both name"),
            (("--transport", "nccl"), r"gda,proxy"),
            (("--transport", "p2p", "--nodes", 2), "p2p does not leave a node of 8"),
            (("--signal", "atomic"), "write"),
            (("--nodes", 1024), "ranks is 8192"),
            (("--nodes", 2, "--ranks", 16), "keep one"),
            (("--tokens", "32K"), "2048 ranks would have .* the limit is"),
            (("--traffic",), "at most 512 ranks"),
            (("--rank-tokens", "1,2", "--ranks", 3), "2 counts for 3 ranks"),
            (("--link-gbps", 0), "give a number from"),
        ):
            with self.subTest(options):
                outcome = minimoe("project", *options)
                self.assert_fails(outcome, 2, pattern)
                self.assertEqual(outcome.stdout, "")
