"""Python calls on every free core: python own-futures.py"""

from concurrent.futures import as_completed

from nican_clients import Executor


def count_primes(start, stop):
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(max(2, start), stop))


with Executor() as executor:  # in a Slurm job, its workers are on all the job's nodes
    futures = [executor.submit(count_primes, n, n + 1000) for n in range(0, 100_000, 1000)]
    print(sum(future.result() for future in as_completed(futures)), "primes below 100,000")
