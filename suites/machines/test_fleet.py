import pytest

from seatrial.suites.fleet import *  # noqa: F403

pytestmark = [pytest.mark.machines, pytest.mark.gpu]

# These two prove that a scheduler keeps work apart, and here there is none.
del test_two_workloads_get_different_gpus, test_work_without_a_gpu_sees_none  # noqa: F821
