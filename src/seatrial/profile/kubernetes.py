"""The `kubernetes` section."""

from seatrial.profile.fields import LocalFile, SystemSection, Word


class KubernetesSection(SystemSection):
    """A Kubernetes cluster."""

    kubeconfig: LocalFile
    """The kubeconfig file."""

    context: Word
    """The context in it. The current context is never used."""
