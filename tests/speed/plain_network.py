"""ConvE and InteractE in torch's stock layers: kgelib is tested and timed against this."""

import torch
from torch import nn
from torch.nn.functional import conv2d, pad


class PlainNetwork(nn.Module):
    def __init__(self, model):
        """Copy the weights of kgelib's `model`."""
        super().__init__()
        self.options, self.layout, dim = model.config.options, model.layout, model.config.dim
        images, filters, kernel = len(self.layout), self.options.filters, self.options.kernel
        self.side = self.layout.shape[1] - (kernel - 1) * (self.options.padding == "none")
        self.entity, self.bias, self.relation, self.filters = (
            nn.Parameter(x.detach().clone())
            for x in (model.entity[:, :dim], model.entity[:, dim], model.relation, model.filters)
        )
        self.before = nn.Sequential(nn.BatchNorm2d(images), nn.Dropout(self.options.input_dropout))
        self.after = nn.Sequential(
            nn.BatchNorm2d(images * filters),
            nn.ReLU(),
            nn.Dropout2d(self.options.channel_dropout),
            nn.Flatten(),
            nn.Linear(images * filters * self.side**2, dim),
            nn.Dropout(self.options.hidden_dropout),
            nn.BatchNorm1d(dim),
            nn.ReLU(),
        )
        self.before[0].load_state_dict(model.image_norm.state_dict())
        self.after[6].load_state_dict(model.hidden_norm.state_dict())
        norm = {"weight": model.feature_scale, "bias": model.feature_shift}
        norm |= {"running_mean": model.feature_mean, "running_var": model.feature_variance}
        self.after[0].load_state_dict({name: x.flatten() for name, x in norm.items()}, strict=False)
        self.after[4].load_state_dict({"weight": self.by_channel(model.linear), "bias": model.linear_bias})

    def by_channel(self, linear):
        by_position = linear.view(len(self.layout), self.side, self.side, self.options.filters, -1)
        return by_position.permute(4, 0, 3, 1, 2).flatten(1)

    def forward(self, anchors, relations):
        images = self.before(torch.cat([self.entity[anchors], self.relation[relations]], 1)[:, self.layout])
        if self.options.padding != "none":
            edges = ((self.options.kernel - 1) // 2, self.options.kernel // 2) * 2
            images = pad(images, edges, "circular" if self.options.padding == "circular" else "constant")
        # conv2d is a correlation.
        filters = self.filters.flip(1, 2)[:, None].repeat(len(self.layout), 1, 1, 1)
        return self.after(conv2d(images, filters, groups=len(self.layout))) @ self.entity.T + self.bias
