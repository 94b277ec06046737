"""Attackers who hold a task bundle's readings, and know its patterns from the simulator's record of its mirrors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from spid.bundles.manifests import FEATURES, STRIDE, VIEW, TaskManifest
from spid.core.arrays import Bools, Floats
from spid.core.geometry import shrink
from spid.sim.evidence.task import TaskEvidence
from spid_tools.eval.evaluation import Evaluation, fingerprint
from spid_tools.train.fitting import DEVICE, fit
from spid_tools.train.task_networks import Inverter, classifier
from spid_tools.train.task_recipe import BATCH, RATE, SMALL_WIDTH

_LEAST_NOISE = 1e-3
_PERCEPTRON_BATCH = 256


@dataclass(frozen=True)
class Attackers:
    """They train on what the recorded patterns read of known `views`, with as much `noise` as the rig adds."""

    evaluation: Evaluation
    manifest: TaskManifest
    patterns: Floats  # [pattern, pixel]
    views: Floats  # [photo, pixel]
    sensitive: Bools
    noise: float

    @classmethod
    def prepare(
        cls,
        evaluation: Evaluation,
        manifest: TaskManifest,
        evidence: TaskEvidence,
        views: Floats,
        sensitive: Bools,
        known: Floats,
    ) -> Attackers:
        """`known` are the rig's readings of the first few views."""
        patterns = evidence.patterns().reshape(-1, VIEW**2)
        misfit = known - views[: len(known)] @ patterns.T
        return cls(evaluation, manifest, patterns, views, sensitive, max(float(misfit.std()), _LEAST_NOISE))

    @cached_property
    def readings(self) -> Floats:
        exact = self.views @ self.patterns.T
        noisy: Floats = exact + self.noise * np.random.default_rng(0).standard_normal(exact.shape, np.float32)
        return noisy

    @cached_property
    def _undoing(self) -> tuple[Floats, Floats, Floats]:
        mean, readings = self.readings.mean(axis=0, dtype=float), self.readings.astype(float)
        readings -= mean
        normal = readings.T @ readings + self.noise**2 * np.eye(len(mean))
        face = self.views.mean(axis=0)
        return mean, np.linalg.solve(normal, readings.T @ (self.views - face)).astype(np.float32), face

    def undone(self, readings: Floats) -> Floats:
        """`[n, y, x]`: the patterns undone by least squares, with what they miss filled in as is usual for a face."""
        mean, inverse, face = self._undoing
        return np.asarray(face + (readings - mean).astype(np.float32) @ inverse).reshape(-1, VIEW, VIEW)

    @cached_property
    def _whitening(self) -> Floats:
        variances, directions = np.linalg.eigh(np.cov(self.readings.T))
        return np.asarray(directions / np.sqrt(variances.clip(self.noise**2)))

    def whitened(self, readings: Floats) -> Floats:
        """Readings in which each direction varies alike."""
        return np.asarray((readings - self._undoing[0]) @ self._whitening)

    def _trained(
        self, name: str, make: Callable[[], nn.Module], inputs: Floats, truths: Floats | Bools, batch: int = BATCH
    ) -> Callable[[Floats], Floats]:
        torch.manual_seed(0)
        network, given, wanted = make(), torch.from_numpy(inputs).to(DEVICE), torch.from_numpy(truths).to(DEVICE)
        steps = self.evaluation.attack_steps

        def lesson(chosen: Tensor) -> dict[str, Tensor]:
            found, truth = network(given[chosen]), wanted[chosen]
            if truth.is_floating_point():
                return {name: functional.mse_loss(found.flatten(1), truth)}
            return {name: functional.cross_entropy(found, truth.long())}

        fit(
            network,
            lambda rng: lambda: lesson(torch.from_numpy(rng.integers(len(given), size=batch))),
            self.evaluation.work
            / f"{name}-{fingerprint(self.evaluation.camera, steps, inputs[:9], truths[:999], len(inputs))}.pt",
            steps=steps,
            rate=RATE,
            seed=0,
        )
        return lambda some: network(torch.from_numpy(some).to(DEVICE)).detach().cpu().numpy()

    def guesses(self, readings: Floats) -> dict[str, Bools]:
        """Each attacker's guess at the sensitive label."""
        kind, count = self.manifest.analyser, self.manifest.patterns
        adversary = self._trained(
            "adversary",
            lambda: classifier(kind, count, SMALL_WIDTH, hostile=True),
            self.readings,
            self.sensitive,
            BATCH if self.manifest.is_convolution else _PERCEPTRON_BATCH,
        )

        def small(some: Floats) -> Floats:
            return shrink(self.undone(some), STRIDE).reshape(len(some), -1)

        looker = self._trained(
            "least-squares", lambda: classifier("vgg11", FEATURES**2, SMALL_WIDTH), small(self.readings), self.sensitive
        )
        line = np.linalg.lstsq(self.whitened(self.readings), self.sensitive - self.sensitive.mean())[0]
        return {
            "adversary": adversary(readings).argmax(axis=1) == 1,
            "least_squares": looker(small(readings)).argmax(axis=1) == 1,
            "linear": self.whitened(readings) @ line + self.sensitive.mean() > 0.5,
        }

    def inverted(self, readings: Floats) -> Floats:
        """`[n, y, x]`: what the paper's inverting network makes of them."""
        return self._trained("inverter", lambda: Inverter(self.manifest.patterns), self.readings, self.views)(readings)
