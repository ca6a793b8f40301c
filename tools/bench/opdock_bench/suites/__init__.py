"""Each module here is a suite, named on the command line by its file name.

It defines `jobs(options: Options) -> Iterator[TimedJob]`. A job is measured before the next is
asked for, so a suite needs the inputs of only one at a time.
"""
