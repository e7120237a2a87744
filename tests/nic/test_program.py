"""The whole program, linked against the double of two ConnectX NICs."""

import os

from harness import TINY, Case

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
