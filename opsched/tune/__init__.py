"""Search over schedules and over hardware, and the processes in which its trials run."""
