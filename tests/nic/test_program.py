"""The whole program, linked against the double of two ConnectX NICs."""

import os

import harness
from harness import TINY, Case, finish, run, start

del os.environ["NCCL_IB_HCA"]

BOTH = ("--transport", "gda,proxy", "--ranks", 3)


class OnTheDouble(Case):
    def test_every_route_gives_the_software_nics_output(self) -> None:
        results = self.results(*TINY, *BOTH, "--nic", "soft")
        for queues, route in (("host", "verbs"), ("gpu", "devx")):
            for more in (("--connection", "rc"), ("--connection", "dc", "--nic-flush", "on")):
                options = (*TINY, "--transport", "gda", "--ranks", 3, "--queues", queues, *more)
                (result,) = self.results(*options)
                self.assertEqual(result["route"], route)
                self.assertEqual(result["rank_nics"], ["mlx5_0", "mlx5_1", "mlx5_0"])
                self.assertNotIn("port_check", result)
                results.append(result)
        self.one_hash(results)

    def test_a_failure_names_the_host_and_nic_at_each_end(self) -> None:
        outcome = run(*TINY, "--transport", "gda", "--inject", "bad-key", "-T", 2)
        self.assert_fails(outcome, 4, r"rank 0 is on \S+, NIC mlx5_0; rank 1 on \S+, NIC mlx5_1")

    def test_the_doctor_prints_each_ranks_nic(self) -> None:
        outcome = finish(start([harness.program, "doctor", "--transport", "proxy", "--ranks", 3]))
        self.assertRegex(outcome.stdout, r"rank 1: NIC mlx5_1\n.*rank 2: NIC mlx5_0\n")
        self.assertRegex(outcome.stdout, r"rank 0's port: \d+ Gb/s")

    def test_wire_bytes_are_checked_against_the_ports(self) -> None:
        for share, warning in ((1, None), (0.5, "never left a NIC"), (100, "another job")):
            with self.subTest(share):
                options = (*TINY, "--transport", "proxy", "--ranks", 3, "-n", 6, "-w", 1)
                report = self.report(*options, environment={"MINIMOE_COUNTED_SHARE": str(share)})
                check = report["results"][0]["port_check"]
                self.assertEqual(check["agrees"], warning is None)
                self.assertAlmostEqual(
                    check["port_bytes"] / check["wire_bytes"] / share, 1.05, delta=0.05
                )
                self.assertEqual(len(report["warnings"]), warning is not None)
                self.assertIn(warning or "", "".join(report["warnings"]))
