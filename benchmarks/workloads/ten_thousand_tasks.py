"""The manual way to see that Ray's nodes work: 10,000 tasks sent from the client. Prints the seconds once connected."""

import sys
import time

import ray


def where() -> str:
    time.sleep(0.001)
    return str(ray.get_runtime_context().get_node_id())


if __name__ == "__main__":
    ray.init(address=sys.argv[1], log_to_driver=False)
    began = time.perf_counter()
    task = ray.remote(where)
    ray.get([task.remote() for _ in range(10_000)])
    print(time.perf_counter() - began)
