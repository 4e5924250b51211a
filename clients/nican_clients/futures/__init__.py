"""The `concurrent.futures` interface.

    the user's program                      each worker, one MPI rank
    Executor -> Dispatcher  <--ZeroMQ-->  Keeper  <--pipe-->  runner
                    |
                 manager

The dispatcher is a thread of the user's program. It asks the manager where each call should run,
and settles the futures. A rank runs no ordinary call itself, because MPI ends every rank when one
dies. It keeps a child process, the runner, which it can kill at a time limit and replace.
"""
