"""Every fault ends the whole job with one message that names its cause."""

import contextlib
import csv
import json
import os
import re
import signal
from pathlib import Path

from harness import TINY, TRANSPORTS, Case, command, finish, launcher, run, start

# Far longer than the harness waits, so a run that ends did not end by this deadline.
NEVER = ("-T", 1000)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


class Faults(Case):
    def test_injected_faults_are_caught(self):
        expected = {
            "corrupt": (NEVER, 1, r"rank \d"),
            "bad-key": (NEVER, 4, r"rank 0 .*peer \d, queue \d"),
            "drop": (("-T", 1), 4, r"rank \d timed out .*peer \d, queue \d"),
            "stall": (("-T", 1), 4, r"rank \d timed out .*peer \d, queue \d"),
        }

        def check(case):
            fault, transport, processes = case
            timeout, status, pattern = expected[fault]
            options = ("--ranks", 3, "--transport", transport, "--inject", fault, "-J", "-")
            outcome = run(*TINY, *options, *timeout, processes=processes)
            self.assert_fails(outcome, status, pattern)
            (result,) = json.JSONDecoder().raw_decode(outcome.stdout)[0]["results"]
            self.assertIs(result["verified"], False)
            self.assertEqual("minimoe: " + result["error"], outcome.messages[0])

        cases = [(fault, transport, 0) for fault in expected for transport in TRANSPORTS]
        cases.remove(("bad-key", "p2p", 0))
        self.each(check, [*cases, ("bad-key", "proxy", 2), ("corrupt", "gda", 2)])
        self.results(*TINY)

    def test_an_output_that_differs_from_the_reference_fails(self):
        # The last token's result is too small for bfloat16 to hold, so the layer gets it wrong.
        routing = self.folder / "routing.csv"
        rows = ("expert_0,expert_1,weight_0,weight_1", *["1,6,0.5,0.5"] * 3, "2,5,1e-40,0")
        routing.write_text("\n".join(rows))
        files = ("--routing", routing, "--output", self.folder / "out", "-J", self.folder / "json")
        outcome = run(*TINY, "--ranks", 2, *files, processes=2)
        self.assert_fails(outcome, 1, r"token 3 .* rank 1, .* above the tolerance of 0\.01")
        (result,) = json.loads((self.folder / "json").read_text())["results"]
        self.assertIs(result["verified"], False)
        self.assertGreater(result["max_rel_error"], result["tolerance"])
        self.assertFalse((self.folder / "out").exists())

    def signal_a_rank(self, number, rank, processes, timeout):
        """Sends the signal during the second result of a long sweep."""
        files = self.folder / f"{number}-{rank}-{processes}"
        files.mkdir()
        options = ("--ranks", 2, "--tokens", ",".join(["4"] * 500), "--duration", 0.2, *timeout)
        options += ("-J", files / "out.json", "--csv", files / "out.csv")
        process = start([*launcher(processes), *command(*TINY, *options)])
        pids, rows = [], 0
        while rows < 2 and (line := process.stdout.readline()):
            pids += map(int, re.findall(r"^# rank .* pid (\d+)", line))
            rows += not line.startswith("#")
        os.kill(pids[rank], number)
        outcome = finish(process)

        self.assertFalse([pid for pid in pids if is_running(pid)])
        self.assertTrue(json.loads((files / "out.json").read_text())["results"][0]["verified"])
        table = list(csv.DictReader((files / "out.csv").read_text().splitlines()))
        self.assertEqual(table[0]["verified"], "true")
        return outcome

    def test_a_signalled_rank_ends_the_job_and_finished_results_are_kept(self):
        def check(case):
            *how, status, pattern = case
            self.assert_fails(self.signal_a_rank(*how), status, pattern)

        self.each(
            check,
            [
                (signal.SIGTERM, 0, 0, NEVER, -signal.SIGTERM, "rank 0 was stopped by a signal"),
                (signal.SIGTERM, 1, 2, NEVER, 4, "rank 1 was stopped by a signal"),
                (signal.SIGSTOP, 1, 2, ("-T", 2), 4, "peer 1|rank 1 has not answered"),
                (signal.SIGSTOP, 0, 2, ("-T", 2), 4, "peer 0|rank 0 has not answered"),
            ],
        )

    def test_a_killed_rank_ends_the_job(self):
        outcome = self.signal_a_rank(signal.SIGKILL, 1, 2, NEVER)
        self.assertNotEqual(outcome.status, 0)
        self.assertIn("rank 1", outcome.stdout + outcome.stderr)

    def test_ranks_given_other_options_are_refused(self):
        def check(case):
            second, pattern = case
            words = [*launcher(1), *command(*TINY), ":", "-n", 1, *command(*TINY, *second)]
            self.assert_fails(finish(start(words)), 2, pattern)

        self.each(
            check,
            [
                (("--seed", 2), "rank 1 and rank 0 differ in --seed"),
                (("--ranks", 4), "rank 1 and rank 0 differ in --ranks"),
                (("--bogus",), "'--bogus' is not an option"),
            ],
        )

    def test_too_much_memory_is_refused_with_both_numbers(self):
        shape = ("--hidden", "64K", "--intermediate", "64K", "--experts", 4096, "--top-k", 1)
        self.assert_fails(run(*shape), 3, r"need \d+\.\d+ GiB .* \d+\.\d+ GiB is available")
