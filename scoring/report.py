def render(m,t): return ""
def summary(m,p):
    from scoring.evaluation.gate import headline
    return f"{m['status']} {m['reason']} {headline(m)} {m['notes']} {m['seconds']} {m['validation']} {m['slate_gain']}"
comparison=str
