"""What a run needs of the machine: devices, memory, downloads and a terminal."""
