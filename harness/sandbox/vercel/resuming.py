"""The settings that a resume of a Vercel sandbox was given. Each applies, or the resume is refused."""

from dataclasses import dataclass, field
from typing import Any

from vercel import sandbox as sdk

from harness.errors import SettingsError
from harness.sandbox.network.patterns import host_matches
from harness.sandbox.network.policy import NetworkPolicy
from harness.sandbox.variables import runs_with_other_env
from harness.sandbox.vercel import tags
from harness.sandbox.vercel.policy import allowed_domains, from_vercel, to_vercel


@dataclass(frozen=True, kw_only=True)
class ResumeSettings:
    """The provider's settings, as a resume applies them. None stands for one that was not given."""

    policy: NetworkPolicy | None = None
    ports: list[int] | None = None
    env: dict[str, str] | None = field(default=None, repr=False)
    image: str | None = None
    vcpus: int | None = None
    region: str | None = None
    lifetime: float | None = None

    def check(self, sandbox: sdk.Sandbox, session_id: str) -> None:
        """Raises if one of them cannot be applied to the sandbox as it is now."""

        def refuse(setting: str, remedy: str) -> SettingsError:
            return SettingsError(f"The sandbox {session_id!r} has another {setting}. Leave out {setting}, or {remedy}.")

        if self.image and not _has_image(sandbox, self.image):
            raise refuse("image", "make a new sandbox")
        if self.region not in (None, sandbox.current_session and sandbox.current_session.region):
            raise refuse("region", "make a new sandbox")
        if not tags.is_running(sandbox):
            return
        if self.env is not None and tags.tag(sandbox, tags.ENV) not in ("", tags.env_digest(self.env)):
            raise runs_with_other_env(session_id)
        if self.vcpus not in (None, sandbox.current_session and sandbox.current_session.vcpus):
            raise refuse("vcpus", "stop it first")
        limit = sandbox.execution_time_limit
        if self.lifetime and limit and self.lifetime < limit.total_seconds() - 1:
            raise refuse("lifetime", "stop it first")

    def changes_policy(self, sandbox: sdk.Sandbox) -> bool:
        """Whether a policy was given that lets the sandbox reach more or less than it does now."""
        return self.policy is not None and not _reach_the_same(self.policy, from_vercel(sandbox.network_policy))

    def changes(self, sandbox: sdk.Sandbox) -> dict[str, Any]:
        """The arguments of `Sandbox.update`. A new policy drops the header rules, which cannot be read back."""
        changes: dict[str, Any] = {"ports": self.ports, "execution_time_limit": self.lifetime, "tags": {}}
        if self.policy and self.changes_policy(sandbox):
            changes["network_policy"] = to_vercel(self.policy, [])
        if self.env is not None and not tags.is_running(sandbox):
            changes |= {"env": self.env, "tags": {tags.ENV: tags.env_digest(self.env)}}
        if self.vcpus not in (None, sandbox.vcpus):
            changes["resources"] = sdk.SandboxResources(vcpus=self.vcpus)
        return changes


def _has_image(sandbox: sdk.Sandbox, image: str) -> bool:
    """The service may report an image by a fuller name, or not at all for a sandbox that began as a snapshot."""
    if noted := tags.tag(sandbox, tags.IMAGE):
        return noted == tags.image_digest(image)
    return not sandbox.image or image in sandbox.image


def _reach_the_same(one: NetworkPolicy, other: NetworkPolicy) -> bool:
    """An installed policy also lists the domain of each header rule, so the two lists need not be equal."""

    def covers(wide: NetworkPolicy, narrow: NetworkPolicy) -> bool:
        patterns = allowed_domains(wide)
        return all(any(host_matches(pattern, domain) for pattern in patterns) for domain in allowed_domains(narrow))

    def ranges(policy: NetworkPolicy) -> tuple[set[str], set[str]]:
        return set(policy.allowed_cidrs or ()), set(policy.denied_cidrs or ())

    return covers(one, other) and covers(other, one) and ranges(one) == ranges(other)
