"""The New run page: `page` asks the questions, and `launch` checks the answers and queues the run."""
