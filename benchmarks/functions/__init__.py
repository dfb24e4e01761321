"""How close does a front come to the best one, on functions whose fronts are known?"""
