"""Does the service stay right and responsive under faults and under load?"""
