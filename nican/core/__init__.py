"""The manager's decisions, with no clock and no socket.

How the parts meet:

- `state.Core` takes each message with the time, and returns the messages to send.
- A **job** (`jobs/`) is one program's claim on the nodes. It waits, runs on the slots that
  `admission` gave it, recovers from crashes, and ends. Each **node** keeps a ledger of what it has
  promised to each job, and `sharing` moves cores between those promises.
- A running job may use two services. A **phase** is one set of its tasks, which must all end
  before the job goes on. A **tuner** (`tuning`) picks the settings of a job that takes time steps.
  Both read the job and write to its promises, but the job knows of neither: a **tenant** holds
  the three together, and drops the services when the job stops running.
- Each phase has one **board**, which is all that a **policy** sees: the waiting tasks, the idle
  ranks, their memory and their speed. The policy starts tasks on the board, and `dispatch` tells
  the ranks. When a rank reports, the phase takes the task off the board and counts it once.
- The **history** keeps what was learnt about each program's costs, for its later runs.
"""
