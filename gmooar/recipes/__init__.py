"""From a spec and what its problem states, to the recipe that everything below follows."""
