from tests.support import pages, tables


def test_an_identifier_that_is_chosen_as_an_input_is_no_longer_ignored(page, server, loans):
    dataset = server.client.upload("loans.csv", tables.csv(loans.head(300)))
    page.goto(f"/new?dataset={dataset.id}")
    pages.choose(page, "Learn from an identifier after all?", "id")
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    problem = server.client.run(pages.train(page)).spec.problem
    assert (problem.include, problem.ignore) == (["id"], [])
