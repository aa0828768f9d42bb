"""The regime `reinforce`: walks are sampled from MINERVA's policy, and rewarded for ending at the answer."""

import numpy as np
import torch
from torch import Tensor

from kgelib.data.graph import Graph, Ids
from kgelib.data.query_index import QueryIndex
from kgelib.models.minerva import MASKED_LOGIT, Actions, Minerva
from kgelib.training.trainers.base import TorchTrainer


class ReinforceTrainer(TorchTrainer):
    """The reported loss is the fraction of walks that miss the answer."""

    model: Minerva

    def create_examples(self, graph: Graph) -> Ids:
        self.answers = QueryIndex(graph, graph.train)
        return super().create_examples(graph)

    def compute_losses(self, batch: Ids, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        log_probability, entropy, reward = self._sample_walks(batch)
        returns, rollouts = reward.detach(), self.settings.rollouts
        # The baseline is the mean of the query's other rollouts.
        advantage = (returns - returns.mean(1, keepdim=True)) * rollouts / (rollouts - 1)
        gain = (advantage * log_probability + reward).mean() / (returns.square().mean().sqrt() + 1e-6)
        return -gain - self.settings.entropy * entropy.mean(), 1 - returns.mean()

    def _sample_walks(self, batch: Ids) -> tuple[Tensor, Tensor, Tensor]:
        """Return the log-probability, mean entropy and reward of each walk, shape (len(batch), rollouts).

        To reduce variance, the last step is not sampled: the reward is its probability of being correct.
        """
        path_length = self.model.config.options.path_length
        anchors, relations, targets = self.to_tensor(batch).T
        actions = self.model.score_actions(self.model.start_walks(anchors, relations))
        log_probability = entropy = self.model.entity.new_zeros(len(batch), 1)
        for step in range(1, path_length + 1):
            mask = self._mask_example_edges(batch, actions)
            if step == path_length:
                mask |= self._mask_other_answers(batch, actions.targets)
            # This logit exceeds the padding's, so a walk with only masked actions still takes a real edge.
            log_policy = actions.logits.masked_fill(mask, MASKED_LOGIT / 2).log_softmax(1)
            policy = log_policy.clamp(min=-40).exp()
            entropy = entropy - (policy * log_policy).sum(1).view(len(batch), -1) / path_length
            if step < path_length:
                # The rollouts of an example share one state until their first actions are sampled.
                sample_count = self.settings.rollouts if step == 1 else 1
                cumulative = policy.detach().cumsum(1)
                uniforms = cumulative.new_empty(len(policy), sample_count).uniform_()
                choices = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])
                log_probability = log_probability + log_policy.gather(1, choices).view(len(batch), -1)
                rows = torch.arange(len(policy), device=policy.device).repeat_interleave(sample_count)
                actions = self.model.score_actions(actions.extend_walks(rows, choices.ravel()))
        is_correct = actions.targets.view(len(batch), -1) == targets[:, None]
        return log_probability, entropy, (policy * is_correct.view_as(policy)).sum(1).view(len(batch), -1)

    def _mask_example_edges(self, batch: Ids, actions: Actions) -> Tensor:
        """Return which `actions` traverse the example's triple in `batch`, which test queries lack."""
        relation_count, rollouts = self.model.config.relation_count, len(actions.logits) // len(batch)
        anchors, relations, targets = self.to_tensor(batch).repeat_interleave(rollouts, 0).T
        inverses = (relations + relation_count) % (2 * relation_count)
        mask = torch.zeros_like(actions.targets, dtype=torch.bool)
        for source, relation, target in (anchors, relations, targets), (targets, inverses, anchors):
            rows = torch.nonzero(actions.state.entities == source)[:, 0]
            has_relation = actions.relations[rows] == relation[rows, None]
            mask[rows] |= has_relation & (actions.targets[rows] == target[rows, None])
        return mask

    def _mask_other_answers(self, batch: Ids, targets: Tensor) -> Tensor:
        """Return which `targets` are true answers other than the example's in `batch`, and earn no reward."""
        # Ids are shifted by one, so that the padding's -1 reads column 0.
        mask = np.zeros((len(batch), self.model.config.entity_count + 1), np.bool_)
        mask[:, 1:][self.answers.get_answer_pairs(batch[:, 0], batch[:, 1])] = True
        mask[np.arange(len(batch)), batch[:, 2] + 1] = False
        return self.to_tensor(mask).gather(1, targets.view(len(batch), -1).long() + 1).view_as(targets)
