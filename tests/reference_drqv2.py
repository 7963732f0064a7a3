"""A reference implementation of DrQ-v2: eager float32, one module for each network, and shifts by interpolation.

It shares no code with the package. The tests compare its updates with the package's, and the benchmarks its speed.
"""

import copy

import torch
from torch import nn
from torch.nn import functional as F

MAX_SHIFT = 4
FEATURE_DIM = 50


def shift_randomly(pixels):
    batch_size, _, size, _ = pixels.shape
    padded = F.pad(pixels.float(), (MAX_SHIFT,) * 4, "replicate")
    top, left = torch.randint(2 * MAX_SHIFT + 1, (2, batch_size), device=pixels.device)[..., None, None]
    offsets = torch.arange(size, device=pixels.device)
    centers = torch.stack(torch.broadcast_tensors(left + offsets, top + offsets[:, None]), -1) + 0.5
    return F.grid_sample(padded, 2 * centers / (size + 2 * MAX_SHIFT) - 1, align_corners=False)


def add_noise(mean, stddev, clip):
    action = mean + (stddev * torch.randn_like(mean)).clamp(-clip, clip)
    return action - action.detach() + action.detach().clamp(-1 + 1e-6, 1 - 1e-6)


def make_projection(input_dim):
    return nn.Sequential(nn.Linear(input_dim, FEATURE_DIM), nn.LayerNorm(FEATURE_DIM), nn.Tanh())


def make_mlp(input_dim, hidden_dim, output_dim):
    return nn.Sequential(
        nn.Linear(input_dim, hidden_dim),
        nn.ReLU(inplace=True),
        nn.Linear(hidden_dim, hidden_dim),
        nn.ReLU(inplace=True),
        nn.Linear(hidden_dim, output_dim),
    )


def make_conv_encoder(image_size):
    """Return the four-layer encoder and the size of its output."""
    convolutions = [nn.Conv2d(9, 32, 3, stride=2), *(nn.Conv2d(32, 32, 3) for _ in range(3))]
    encoder = nn.Sequential(*(layer for conv in convolutions for layer in (conv, nn.ReLU())), nn.Flatten())
    return encoder, 32 * ((image_size - 1) // 2 - 6) ** 2


def step_optimizers(loss, *optimizers):
    for optimizer in optimizers:
        optimizer.zero_grad()
    loss.backward()
    for optimizer in optimizers:
        optimizer.step()


def update_target(target, online, tau):
    for target_parameter, parameter in zip(target.parameters(), online.parameters(), strict=True):
        target_parameter.data.copy_(tau * parameter.data + (1 - tau) * target_parameter.data)


class ReferenceCritic(nn.Module):
    def __init__(self, input_dim, hidden_dim, action_dim):
        super().__init__()
        self.projection = make_projection(input_dim)
        self.heads = nn.ModuleList(make_mlp(FEATURE_DIM + action_dim, hidden_dim, 1) for _ in range(2))

    def forward(self, features, action):
        inputs = torch.cat([self.projection(features), action], 1)
        return [head(inputs)[:, 0] for head in self.heads]


class ReferenceDrQV2(nn.Module):
    def __init__(self, action_dim, image_size=84, hidden_dim=1024, device="cpu"):
        super().__init__()
        self.encoder, encoder_dim = make_conv_encoder(image_size)
        self.actor = nn.Sequential(
            make_projection(encoder_dim), make_mlp(FEATURE_DIM, hidden_dim, action_dim), nn.Tanh()
        )
        self.critic = ReferenceCritic(encoder_dim, hidden_dim, action_dim)
        self.critic_target = copy.deepcopy(self.critic)
        self.to(device)
        self.encoder_optimizer, self.critic_optimizer, self.actor_optimizer = (
            torch.optim.Adam(network.parameters(), 1e-4) for network in (self.encoder, self.critic, self.actor)
        )

    def encode_pixels(self, pixels):
        return self.encoder(pixels / 255 - 0.5)

    @torch.no_grad()
    def act(self, pixels, stddev=1.0):
        return add_noise(self.actor(self.encode_pixels(pixels)), stddev, float("inf"))

    def update(self, pixels, action, reward, discount, next_pixels, stddev=1.0):
        features = self.encode_pixels(shift_randomly(pixels))
        with torch.no_grad():
            next_features = self.encode_pixels(shift_randomly(next_pixels))
            next_action = add_noise(self.actor(next_features), stddev, 0.3)
            td_target = reward + discount * torch.min(*self.critic_target(next_features, next_action))
        critic_loss = sum(F.mse_loss(q, td_target) for q in self.critic(features, action))
        step_optimizers(critic_loss, self.encoder_optimizer, self.critic_optimizer)

        features = features.detach()
        actor_loss = -torch.min(*self.critic(features, add_noise(self.actor(features), stddev, 0.3))).mean()
        step_optimizers(actor_loss, self.actor_optimizer)

        update_target(self.critic_target, self.critic, 0.01)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
