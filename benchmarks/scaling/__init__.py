"""How much time and memory does a run need as its problem grows?"""
