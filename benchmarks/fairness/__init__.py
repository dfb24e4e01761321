"""How accurate is a fair model within a given gap, and do its certified limits hold on new rows?"""
