"""Fair tables beside the strongest rival, judged on people that neither has seen."""
